/*
 * What a guest's shell cannot do to memory.
 *
 *   poke put FILE OFFSET TEXT     through a mapping, since a dax file has no read or write
 *   poke get FILE OFFSET LENGTH
 *   poke hold FILE                keeps it mapped but not open, until killed
 *   poke pin NODE                 pins a page of that NUMA node, until killed
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* A dax file is mapped only in multiples of this. */
#define HUGE_PAGE (2UL << 20)

static char *map(const char *path, size_t end, int writes)
{
    int file = open(path, writes ? O_RDWR : O_RDONLY);
    if (file < 0)
        err(1, "%s", path);
    size_t length = (end / HUGE_PAGE + 1) * HUGE_PAGE;
    char *memory = mmap(NULL, length, PROT_READ | (writes ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    close(file);
    return memory;
}

/* A pipe that nobody reads keeps its hold on the page, which then cannot be moved. */
static void pin(int node)
{
    unsigned long nodes = 1UL << node;
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED || syscall(SYS_mbind, page, 4096, MPOL_BIND, &nodes, 64, 0))
        err(1, "mbind");
    *page = 1;
    int ends[2];
    if (pipe(ends) || vmsplice(ends[1], &(struct iovec){page, 4096}, 1, 0) != 4096)
        err(1, "vmsplice");
}

int main(int count, char **words)
{
    const char *verb = count > 1 ? words[1] : "";
    size_t offset = count == 5 ? strtoul(words[3], NULL, 0) : 0;
    if (count == 5 && !strcmp(verb, "put")) {
        size_t length = strlen(words[4]);
        memcpy(map(words[2], offset + length, 1) + offset, words[4], length);
        return 0;
    }
    if (count == 5 && !strcmp(verb, "get")) {
        size_t length = strtoul(words[4], NULL, 0);
        return write(1, map(words[2], offset + length, 0) + offset, length) != (ssize_t)length;
    }
    if (count == 3 && !strcmp(verb, "hold"))
        map(words[2], 0, 0);
    else if (count == 3 && !strcmp(verb, "pin"))
        pin(atoi(words[2]));
    else
        errx(2, "unknown command");
    /* The shell goes on only once the hold has been taken. */
    if (daemon(0, 0))
        err(1, "daemon");
    pause();
}
