/* libnvidia-ml.so.1. A handle is 100 * (GPU + 1), plus MIG instance + 1; keys in the state start with it. */
#include "fake_state.h"

#include <fcntl.h>
#include <sys/file.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
typedef unsigned long long u64;
typedef long Device;
typedef struct { unsigned pid; u64 memory; unsigned instance, compute; } Process;
typedef struct { Device device; u64 type, data; unsigned instance, compute; } Event;
typedef struct { unsigned id, scope; u64 time, latency; unsigned type, error; u64 value; } Field;

#define CHECK(key...) { int error = error_at(key); if (error) return error; }
#define ASK(device) CHECK("nvml") CHECK("%ld.error", device / 100 * 100)

static long next_event;
static char registered[100];

static int device_file;

/* A lock on a file stands for the open devices. */
int nvmlInitWithFlags(unsigned flags) {
    CHECK("nvml")
    return flock(device_file = open(text("device"), O_RDONLY | O_CREAT | O_CLOEXEC, 0600), LOCK_SH);
}
int nvmlShutdown(void) { return close(device_file); }
int nvmlDeviceGetCount_v2(unsigned *count) { CHECK("nvml") *count = number("count"); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) { *out = 100 * (index + 1); ASK(*out) return 0; }
int nvmlDeviceGetUUID(Device it, char *out, unsigned size) { ASK(it) strcpy(out, text("%ld.uuid", it)); return 0; }
int nvmlDeviceGetName(Device it, char *out, unsigned size) { ASK(it) strcpy(out, "Fake H100"); return 0; }
int nvmlDeviceGetNumaNodeId(Device it, unsigned *node) { ASK(it) return (*node = number("%ld.numa", it)) ? 0 : NOT_SUPPORTED; }

int nvmlDeviceGetMigMode(Device it, unsigned *current, unsigned *pending) {
    ASK(it)
    *current = *pending = 1;
    return number("%ld.mig", it) ? 0 : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Device it, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device it, unsigned index, Device *out) {
    return text("%ld.uuid", *out = it + index + 1) ? 0 : NOT_FOUND;
}
int nvmlDeviceGetGpuInstanceId(Device it, unsigned *id) { *id = it % 100; return 0; }
int nvmlDeviceGetComputeInstanceId(Device it, unsigned *id) { *id = 0; return 0; }

int nvmlDeviceGetMemoryInfo(Device it, u64 out[3]) {
    ASK(it)
    out[0] = number("%ld.total", it), out[2] = number("%ld.used", it), out[1] = out[0] - out[2];
    return 0;
}
int nvmlDeviceGetUtilizationRates(Device it, unsigned out[2]) {
    ASK(it)
    out[0] = number("%ld.percent", it);
    return it % 100 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device it, unsigned *count, Process *out) {
    ASK(it)
    Process process = {number("%ld.pid", it), number("%ld.used", it)};
    *count = process.pid != 0;
    if (*count && !out) return INSUFFICIENT_SIZE;
    if (*count) *out = process;
    return 0;
}
int nvmlDeviceGetTotalEccErrors(Device it, int type, int counter, u64 *count) {
    ASK(it)
    *count = number("%ld.ecc", it);
    return number("%ld.mig", it) ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetFieldValues(Device it, int count, Field *field) {
    ASK(it)
    field->type = 1, field->value = number("%ld.recovery", it), field->error = field->id == 230 ? 0 : NOT_SUPPORTED;
    return 0;
}

int nvmlEventSetCreate(void **set) { *set = &next_event; next_event = number("events"); return 0; }
int nvmlDeviceGetSupportedEventTypes(Device it, u64 *types) { ASK(it) *types = 0xff; return 0; }
int nvmlDeviceRegisterEvents(Device it, u64 types, void *set) {
    registered[it / 100] = types & 8;
    return it % 100 ? NOT_SUPPORTED : 0;
}
int nvmlEventSetWait_v2(void *set, Event *event, unsigned milliseconds) {
    long long version = number("version");
    for (unsigned waited = 0;; waited += 20) {
        CHECK("nvml")
        while (next_event < number("events")) {
            Device it = number("event%ld.device", next_event);
            *event = (Event){it / 100 * 100, 8, number("event%ld.xid", next_event++), it % 100 ?: -1, -1};
            if (registered[it / 100]) return 0;
        }
        /* Early when the state changes, so that tests need not wait for the next reading. */
        if (waited >= milliseconds || number("version") != version) return TIMEOUT;
        usleep(20000);
    }
}
