/* A stand-in for all_reduce_perf that is a real MPI program. It uses no GPU and measures nothing.
 *
 * Each node's figure in GB/s for one adapter is in $GATE_STANDINS/$SLURMD_NODENAME.DEVICE, and is 46 without that
 * file. A figure of 0 hangs. The ranks agree on the lowest through MPI, and the first prints nccl-tests' table.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_ADAPTERS 16

static double figure_of(const char *node, const char *adapter) {
    char path[4096];
    double figure = 46;
    snprintf(path, sizeof path, "%s/%s.%.*s", getenv("GATE_STANDINS"), node, (int)strcspn(adapter, ":"), adapter);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%lf", &figure) != 1)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return figure;
}

static void print_log(const char *node, char **adapters, int count, int gpus, int task, int tasks) {
    printf("%s:%d:%d [0] NCCL INFO NET/IB : Using", node, getpid(), getpid());
    for (int n = 0; n < count; n++)
        printf(" [%d]%s/IB", n, adapters[n]);
    printf(" [RO]; OOB lo:127.0.0.1<0>\n");
    for (int n = 0; n < count && tasks > 1; n++) {
        int gpu = n % gpus, rank = task * gpus + gpu;
        printf("%s:%d:%d [%d] NCCL INFO Channel %02d/0 : %d[%d] -> %d[%d] [send] via NET/IB/%d/GDRDMA\n", node,
               getpid(), getpid(), gpu, n, rank, gpu, (rank + gpus) % (tasks * gpus), gpu, n);
    }
}

static void print_table(long smallest, long largest, long factor, int ranks, double bus) {
    double algorithm = ranks > 1 ? bus * ranks / (2 * (ranks - 1)) : bus;
    printf("#       size         count      type   redop    root     time   algbw   busbw  #wrong"
           "     time   algbw   busbw  #wrong\n");
    for (long size = smallest; size <= largest; size *= factor) {
        printf("%12ld  %12ld     float     sum      -1", size, size / 4);
        for (int in_place = 0; in_place < 2; in_place++)
            printf("  %7.0f  %6.2f  %6.2f       0", size / algorithm / 1e3, algorithm, bus);
        printf("\n");
    }
    printf("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : %g \n#\n", bus);
}

int main(int argc, char **argv) {
    long options[128] = {['b'] = 1 << 25, ['e'] = 1 << 25, ['f'] = 2, ['g'] = 1};
    for (int option; (option = getopt(argc, argv, "b:e:f:g:c:n:w:")) != -1;) {
        if (option == '?')
            return 1;
        options[option] = atol(optarg);
    }
    int task, tasks, count = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &task);
    MPI_Comm_size(MPI_COMM_WORLD, &tasks);

    const char *node = getenv("SLURMD_NODENAME");
    char *adapters[MOST_ADAPTERS], *next = strtok(strdup(getenv("NCCL_IB_HCA")), "=,");
    double mine = 1e9, lowest;
    for (; next && count < MOST_ADAPTERS; next = strtok(NULL, ",")) {
        double figure = figure_of(node, adapters[count++] = next);
        mine = figure < mine ? figure : mine;
    }
    if (getenv("NCCL_DEBUG"))
        print_log(node, adapters, count, options['g'], task, tasks);
    fflush(stdout);
    MPI_Allreduce(&mine, &lowest, 1, MPI_DOUBLE, MPI_MIN, MPI_COMM_WORLD);
    while (lowest == 0)
        pause(); /* on every rank, since one that waits inside MPI would keep a CPU busy */
    if (task == 0)
        print_table(options['b'], options['e'], options['f'], tasks * options['g'], lowest * count);
    return MPI_Finalize();
}
