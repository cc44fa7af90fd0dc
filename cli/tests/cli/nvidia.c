/* Stands in for libcuda.so.1 and libcufile.so.0, with host memory as the GPU's.
 * STAND_IN chooses a fault. What a real library would refuse, this refuses too. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { int code, cuda_code; } Status;
typedef struct { int kind; union { int fd; void *pointer; } handle; const void *ops; } Descriptor;
typedef struct { unsigned version[2]; size_t sizes[2]; unsigned status, control, rest[6]; } Properties;

static __thread void *current;
static int context;

static int is(const char *fault) { return strcmp(getenv("STAND_IN"), fault) == 0; }

/* Leaves its process id where the test can find it. */
static void hang(void) {
    FILE *file = fopen("hung.new", "w");
    fprintf(file, "%d", getpid());
    fclose(file);
    rename("hung.new", "hung");
    for (;;) pause();
}

int cuInit(unsigned flags) { return is("no-gpu") ? 100 : 0; }
int cuGetErrorName(int code, const char **name) { *name = code == 100 ? "CUDA_ERROR_NO_DEVICE" : NULL; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetByPCIBusId(int *device, const char *id) { *device = 0; return strcmp(id, "0000:13:00.0") ? 101 : 0; }
int cuDevicePrimaryCtxRetain(void **retained, int device) { *retained = &context; return 0; }
int cuCtxSetCurrent(void *chosen) { current = chosen; return 0; }
int cuMemAlloc_v2(void **memory, size_t bytes) { return current ? posix_memalign(memory, 4096, bytes) : 201; }
int cuMemcpyDtoH_v2(void *host, void *memory, size_t bytes) { memcpy(host, memory, bytes); return current ? 0 : 201; }

Status cuFileDriverOpen(void) {
    if (is("hang-in-open")) hang();
    printf("a library that chatters");
    fflush(stdout);
    return (Status){0};
}

Status cuFileDriverGetProperties(Properties *properties) {
    char settings[4096] = {0};
    int file = open(getenv("CUFILE_ENV_PATH_JSON"), O_RDONLY);
    if (read(file, settings, sizeof settings - 1) < 0) return (Status){5002};
    int forbids = strstr(settings, "\"allow_compat_mode\": false") && !getenv("CUFILE_FORCE_COMPAT_MODE");
    *properties = (Properties){.control = forbids && !is("deaf") ? 0 : 2};
    return (Status){is("needs-p2pdma") && !strstr(settings, "\"use_pci_p2pdma\": true") ? 5001 : 0};
}

Status cuFileHandleRegister(void **handle, Descriptor *descriptor) {
    if (is("refuse")) {
        FILE *log = fopen(getenv("CUFILE_LOGFILE_PATH"), "w");
        fputs("01-01-2026 [pid=1] ERROR  cufio-fs:199 NVMe Driver not registered\n", log);
        fclose(log);
        return (Status){5008};
    }
    if (descriptor->kind != 1 || descriptor->ops) return (Status){5022};
    *handle = (void *)(long)descriptor->handle.fd;
    return (Status){fcntl(descriptor->handle.fd, F_GETFL) & O_DIRECT ? 0 : 5020};
}

Status cuFileBufRegister(const void *memory, size_t bytes, int flags) { return (Status){0}; }

ssize_t cuFileRead(void *handle, char *memory, size_t bytes, off_t from, off_t to) {
    if (!current) return -5015;
    if (is("hang-in-read")) { if (from == 0) hang(); for (;;) pause(); }
    if (is("crash")) _exit(9);
    if (is("nothing")) return bytes;
    ssize_t got = pread((long)handle, memory + to, bytes, is("misplaced") ? 0 : from);
    if (is("one-bit") && from == 0) memory[to + 5000] ^= 1;
    return is("short") ? got - 4096 : got;
}
