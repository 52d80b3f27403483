<?php
// One endless request, which forks a worker for each line from the warden. Forked workers share the OPcache.
// A worker returns from this script, and php-cgi then takes it for a process that has finished a request.
//
// Workers inherit every function that this process has, so pcntl is disabled. FFI can be allowed for one script.

const PR_SET_CHILD_SUBREAPER = 36;
const F_SETFD = 2;
const FD_CLOEXEC = 1;

$libc = FFI::cdef('
    int fork(void);
    int waitpid(int, int *, int);
    int kill(int, int);
    int prctl(int, unsigned long, unsigned long, unsigned long, unsigned long);
    int fcntl(int, int, ...);
    int setenv(const char *, const char *, int);
    int unsetenv(const char *);
    void _exit(int);
');
// The listening socket is one of PHP's first descriptors. No program that a script runs may inherit it.
for ($descriptor = 3; $descriptor < 64; $descriptor++) {
    $libc->fcntl($descriptor, F_SETFD, FD_CLOEXEC);
}
// These were for PHP's start. Scripts, and the programs that they run, get the pool's own environment.
$libc->unsetenv('PHP_FCGI_MAX_REQUESTS');
$scanned = preg_replace('/:[^:]*$/', '', getenv('PHP_INI_SCAN_DIR', true));
if ($scanned === '') {
    $libc->unsetenv('PHP_INI_SCAN_DIR');
} else {
    $libc->setenv('PHP_INI_SCAN_DIR', $scanned, 1);
}
$warden = stream_socket_client('unix://' . __DIR__ . '/fork.sock');
stream_set_timeout($warden, -1);
while (($line = fgets($warden)) !== false || !feof($warden)) {
    if ($line === false) {
        continue;
    }
    $middle = $libc->fork();
    if ($middle === 0) {
        $worker = $libc->fork();
        if ($worker === 0) {
            // Whatever a script leaves running then stays a child of its worker, where the gateway looks for it.
            if ($libc->prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) !== 0) {
                $libc->_exit(1);
            }
            return;
        }
        // The warden kills this process, which makes the worker its own child.
        fwrite($warden, getmypid() . " $worker\n");
        // If the warden dies first, its end shows here, and the fork server must be free to take the pool down.
        do {
            [$readable, $none] = [[$warden], null];
        } while (!@stream_select($readable, $none, $none, null));
        $libc->_exit(0);
    } elseif ($middle > 0) {
        $libc->waitpid($middle, null, 0);
    } else {
        fwrite($warden, "-1 -1\n");
    }
}

// The warden has been killed, so it falls to this process to take the pool down.
$libc->kill(0, 9);
