"""One test tool a file. A probe runs its tool on a host.Host, under a deadline, and returns a records.Result.

    a, b = (station.survey(host, paths, gpus) for host in hosts)      once for each node and job
    rail = perftest.Side(a, RailEnd("mlx5_0")), perftest.Side(b, RailEnd("mlx5_0"))
    perftest.bandwidth(*rail), perftest.latency(*rail), perftest.gpu_bandwidth(*rail)
    perftest.bandwidth_together([rail, ...])
    nvbandwidth.copy_bandwidth(a)
    nccl_tests.all_reduce([Member(a, ends), Member(b, ends)], launcher)

A probe measures, and never says whether a figure is good: a slow run is OK. Whatever a tool does or prints
becomes a Status. GateError is left for a survey that fails, bad settings, and what the host itself raises.
Runs that share a receiving node at one time need different perftest.Settings.base_port.

nccl_log.parse reads the log of any job, not only a probe's. The limits on output are in records.
"""
