// An open-loop HTTP load on loopback: pace PORT RATE SECONDS CONNECTIONS < REQUEST
//
// Request i is due at i / RATE, whatever became of the earlier ones, and its latency counts from then. One that
// finds every connection busy waits, on the server's account. Any reply but a 200 ends the run.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)
#define GRACE (2 * SECOND)
#define MAX_CONNECTIONS 1024

struct connection {
    int fd;
    int64_t due; // 0 while it is free
    size_t filled;
    char reply[2048];
};

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void watch(int poller, int fd, struct connection *connection) {
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.ptr = connection}})) err(1, "epoll");
}

static int dial(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address)) err(1, "connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

// Reads what has arrived, and says whether the reply is whole.
static bool receive(struct connection *connection) {
    char *reply = connection->reply;
    ssize_t got = read(connection->fd, reply + connection->filled, sizeof connection->reply - 1 - connection->filled);
    if (got <= 0 || !connection->due) errx(1, "a connection was closed, or its reply is too long or unasked for");
    reply[connection->filled += got] = 0;
    char *blank = strstr(reply, "\r\n\r\n"), *length = strcasestr(reply, "\r\ncontent-length:");
    if (!blank) return false;
    if (strncmp(reply, "HTTP/1.1 200", 12) || !length) errx(1, "wrong reply: %.*s", (int)(blank - reply), reply);
    return reply + connection->filled >= blank + 4 + atoi(strchr(length, ':') + 1);
}

static int ascending(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    static struct connection connections[MAX_CONNECTIONS], *unused[MAX_CONNECTIONS];
    static char request[65536];
    if (argc != 5) errx(2, "usage: pace PORT RATE SECONDS CONNECTIONS < REQUEST");
    int64_t rate = atoi(argv[2]), seconds = atoi(argv[3]), total = rate * seconds;
    int count = atoi(argv[4]), free_count = 0;
    if (rate < 1 || seconds < 1 || count < 1 || count > MAX_CONNECTIONS) errx(2, "an argument is out of range");
    ssize_t size = fread(request, 1, sizeof request, stdin);
    int64_t *latencies = calloc(total, sizeof *latencies), *delays = calloc(total, sizeof *delays);
    if (!latencies || !delays) err(1, "calloc");

    int poller = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    watch(poller, timer, NULL);
    for (int i = 0; i < count; i++) {
        connections[i].fd = dial(atoi(argv[1]));
        watch(poller, connections[i].fd, &connections[i]);
        unused[free_count++] = &connections[i];
    }

    int64_t start = now(), deadline = start + seconds * SECOND + GRACE, sent = 0, answered = 0;
    while (answered < total) {
        if (now() > deadline) errx(1, "the rate was not kept: %ld of %ld requests were answered", answered, total);
        int64_t due;
        while ((due = start + sent * SECOND / rate) <= now() && sent < total && free_count) {
            struct connection *connection = unused[--free_count];
            connection->due = due;
            delays[sent++] = now() - due;
            if (send(connection->fd, request, size, MSG_NOSIGNAL) != size) err(1, "send");
        }
        // Setting the timer also clears its last expiry.
        int64_t wake = sent < total && free_count ? due : deadline;
        struct itimerspec at = {.it_value = {wake / SECOND, wake % SECOND}};
        if (timerfd_settime(timer, TFD_TIMER_ABSTIME, &at, NULL)) err(1, "timer");

        struct epoll_event events[64];
        for (int i = 0, ready = epoll_wait(poller, events, 64, -1); i < ready; i++) {
            struct connection *connection = events[i].data.ptr;
            if (!connection || !receive(connection)) continue;
            latencies[answered++] = now() - connection->due;
            connection->due = connection->filled = 0;
            unused[free_count++] = connection;
        }
    }

    double elapsed = (double)(now() - start) / SECOND;
    qsort(latencies, total, sizeof *latencies, ascending);
    qsort(delays, total, sizeof *delays, ascending);
    printf("{\"per_second\":%f,\"p50_ms\":%f,\"p99_ms\":%f,\"p999_ms\":%f,\"unsent_p99_ms\":%f}\n", total / elapsed,
           latencies[total / 2] / 1e6, latencies[total * 99 / 100] / 1e6, latencies[total * 999 / 1000] / 1e6,
           delays[total * 99 / 100] / 1e6);
}
