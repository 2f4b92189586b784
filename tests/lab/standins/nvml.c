/* A stand-in for libnvidia-ml.so.1, with the signatures and structs of nvml.h.
 *
 * It is a healthy H100 at any address. In the environment, NVML_NAME=N makes the call NAME fail with code N,
 * and the other NVML_ variables below set what the calls give. -DDRIVER=535 or 550 builds an older driver,
 * which lacks the later forms of the fabric's call.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 25 };

struct field {
    unsigned id, scope;
    long long time, latency;
    int type, result;
    union { double real; unsigned whole; unsigned long long wide; } value;
};
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
struct fabric_v1 { uint8_t uuid[16]; int status; unsigned clique; uint8_t state; };
struct fabric_v2 { unsigned version; uint8_t uuid[16]; int status; unsigned clique; uint8_t state; unsigned mask; };
struct fabric_v3 { struct fabric_v2 start; uint8_t summary; };

static unsigned setting(const char *name, unsigned usual)
{
    char variable[80];
    snprintf(variable, sizeof variable, "NVML_%s", name);
    return getenv(variable) ? strtoul(getenv(variable), NULL, 0) : usual;
}

#define MAY_FAIL(name) if (setting(name, 0)) return setting(name, 0)
#define GIVES(call, name, type, usual) \
    int nvmlDeviceGet##call(void *gpu, type *value) { MAY_FAIL(#call); *value = setting(name, usual); return 0; }

int nvmlInitWithFlags(unsigned flags) { return setting("Init", 0); }
const char *nvmlErrorString(int code) { return "stand-in error"; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **gpu)
{
    static int device;
    MAY_FAIL("Handle");
    *gpu = &device;
    return 0;
}

GIVES(CurrPcieLinkGeneration, "generation", unsigned, 5)
GIVES(MaxPcieLinkGeneration, "max_generation", unsigned, 5)
GIVES(CurrentClocksEventReasons, "throttle", unsigned long long, 1)
GIVES(PerformanceState, "pstate", unsigned, 0)
GIVES(UtilizationRates, "usage", unsigned, 0)

GIVES(EnforcedPowerLimit, "milliwatts", unsigned, 700000)

int nvmlDeviceGetName(void *gpu, char *name, unsigned size) { return snprintf(name, size, "NVIDIA H100") < 0; }
int nvmlDeviceGetClockInfo(void *gpu, int sm, unsigned *clock) { *clock = sm == 1 ? 1980 : 2619; return 0; }
int nvmlDeviceGetTemperature(void *gpu, int sensor, unsigned *degrees) { *degrees = 61; return sensor; }

int nvmlDeviceGetViolationStatus(void *gpu, int policy, unsigned long long times[2])
{
    MAY_FAIL("ViolationStatus");
    times[0] = 1, times[1] = policy ? 5000000000 : 90000000000;
    return 0;
}

int nvmlDeviceGetSerial(void *gpu, char *serial, unsigned size) { return snprintf(serial, size, "165") < 0; }

int nvmlDeviceGetMigMode(void *gpu, unsigned *current, unsigned *pending)
{
    MAY_FAIL("MigMode");
    *current = *pending = setting("mig", 0);
    return 0;
}

int nvmlDeviceGetRemappedRows(void *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
    MAY_FAIL("RemappedRows");
    *corrected = 3, *uncorrected = 1, *pending = setting("remap_pending", 0), *failed = setting("remap_failed", 0);
    return 0;
}

int nvmlDeviceGetTotalEccErrors(void *gpu, int uncorrected, int lifetime, unsigned long long *count)
{
    MAY_FAIL("TotalEccErrors");
    *count = uncorrected && !lifetime ? setting("uncorrectable", 0) : 77;
    return 0;
}

int nvmlDeviceGetNvLinkState(void *gpu, unsigned link, unsigned *up)
{
    if (link >= 18)
        return INVALID_ARGUMENT;
    if (link == 5)
        MAY_FAIL("NvLinkState");
    *up = link < setting("nvlinks", 18);
    return 0;
}

/* Throttled time, and NVLink errors: an error counter gives its own id, on link 17 or as the total. */
static void count_in(struct field *field)
{
    unsigned id = field->id, generation = setting("nvlink_generation", 4);
    int of_link = generation == 4 ? id >= 161 && id <= 163 : generation == 5 && (id == 208 || id == 215);
    if (id == 74 || id == 75)
        field->value.wide = id == 75 ? 5000000000 : 90000000000;
    else if (of_link && field->scope < 18)
        field->value.wide = field->scope == 17 ? id : 0;
    else if (generation < 4 && (id == 45 || id == 52 || id == 59))
        field->value.wide = id;
    else
        return;
    field->result = 0, field->type = 3;
}

int nvmlDeviceGetFieldValues(void *gpu, int count, struct field *fields)
{
    MAY_FAIL("FieldValues");
    for (int n = 0; n < count; n++) {
        fields[n].result = fields[n].id == 230 ? setting("field_result", 0) : NOT_SUPPORTED;
        fields[n].value.whole = setting("recovery", 0);
        count_in(&fields[n]);
    }
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct process *table)
{
    unsigned room = *count;
    MAY_FAIL("ComputeRunningProcesses");
    *count = setting("processes", 0);
    if (room < *count)
        return INSUFFICIENT_SIZE;
    for (unsigned n = 0; n < *count; n++)
        table[n] = (struct process){100 + n, 1 << 30, -1, -1};
    return 0;
}

#define JOIN(info) \
    memset((info)->uuid, 0xab, 16), (info)->clique = 7, \
    (info)->status = setting("fabric_status", 0), (info)->state = setting("fabric_state", 3)

int nvmlDeviceGetGpuFabricInfo(void *gpu, struct fabric_v1 *info)
{
    MAY_FAIL("GpuFabricInfo");
    JOIN(info);
    return 0;
}

#if DRIVER >= 550
int nvmlDeviceGetGpuFabricInfoV(void *gpu, struct fabric_v3 *info)
{
    MAY_FAIL("GpuFabricInfo");
    MAY_FAIL("GpuFabricInfoV");
    if (DRIVER >= 580 && info->start.version == (3 << 24 | sizeof(struct fabric_v3)))
        info->summary = setting("fabric_summary", 1);
    else if (info->start.version != (2 << 24 | sizeof(struct fabric_v2)))
        return VERSION_MISMATCH;
    JOIN(&info->start);
    info->start.mask = setting("fabric_mask", 0x1aa);
    return 0;
}
#endif
