<?php
// Lets a test stop a script at a known place: `gate('a')` says that it was reached, and waits until it is opened.

function mark(string $name): void
{
    file_put_contents(__DIR__ . "/marks/$name", getmypid() . "\n");
}

function gate(string $name): void
{
    mark($name);
    // Bounded, so that a worker which a failed test has left behind ends.
    for ($turn = 0; $turn < 12000 && !file_exists(__DIR__ . "/marks/$name.open"); $turn++) {
        usleep(10000);
    }
}

// Debian's php.ini buffers output.
function send(string $text): void
{
    echo $text;
    while (ob_get_level() > 0) {
        ob_end_flush();
    }
    flush();
}
