#!/bin/sh
# Becomes this release's gateway. Arguments go to `beacongate serve`; with none, it uses the config beside this file.
#
# That config keeps its state in two folders outside the release:
#
#   BEACONGATE_STATE   on disk; default: /var/tmp/beacongate-UID
#   BEACONGATE_MEMORY  on tmpfs; default: /dev/shm/beacongate-UID
set -eu

# A link to this file is followed, but no link among its folders. A reload runs the binary's path again, and finds a
# new release only if that path still leads through `current`.
script=$0
while [ -L "$script" ]; do
    target=$(readlink -- "$script")
    case $target in
    /*) script=$target ;;
    *) script=$(dirname -- "$script")/$target ;;
    esac
done
release=$(CDPATH='' cd -L -- "$(dirname -- "$script")" && pwd -L)

uid=$(id -u)
if [ -z "${BEACONGATE_STATE-}" ]; then
    BEACONGATE_STATE=/var/tmp/beacongate-$uid
    [ -e "$BEACONGATE_STATE" ] || mkdir -m 700 "$BEACONGATE_STATE"
    # Anyone can make a folder or a link there.
    if [ -L "$BEACONGATE_STATE" ] || [ "$(stat -c %u "$BEACONGATE_STATE")" != "$uid" ]; then
        echo "run.sh: $BEACONGATE_STATE is not this user's folder; set BEACONGATE_STATE to one that is" >&2
        exit 1
    fi
fi
# The config would take a relative path to start in the release.
BEACONGATE_STATE=$(realpath -ms -- "$BEACONGATE_STATE")
BEACONGATE_MEMORY=$(realpath -ms -- "${BEACONGATE_MEMORY:-/dev/shm/beacongate-$uid}")
export BEACONGATE_STATE BEACONGATE_MEMORY

if [ $# -eq 0 ]; then
    echo "run.sh: records and the journal's spill are in $BEACONGATE_STATE" >&2
    set -- --config "$release/beacongate.toml"
fi
exec "$release/bin/beacongate" serve "$@"
