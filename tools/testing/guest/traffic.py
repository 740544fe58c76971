# SPDX-License-Identifier: GPL-2.0
"""Linux's client, writing and reading back data that differs each time, while things fail."""

from contextlib import contextmanager

from harness import PASSWORD, USER

# An error is allowed while the server is away. Data other than the acknowledged is not.
LOOP = """
    cd /tmp/traffic
    while [ -e go ]; do
        head -c 1M /dev/urandom >{name}.sent
        if dd if={name}.sent of=/mnt/{name}/{name} bs=1M oflag=direct conv=notrunc &&
            dd if=/mnt/{name}/{name} of={name}.read bs=1M iflag=direct; then
            cmp {name}.sent {name}.read || touch {name}.wrong
            touch {name}.passed
        else
            sleep 0.2
        fi
    done &>/dev/null && touch {name}.ended &
"""


class Traffic:
    def __init__(self, guest, names):
        self.guest, self.names = guest, names

    def await_all(self, mark):
        self.guest.run(f"""
            cd /tmp/traffic
            for name in {" ".join(self.names)}; do
                until [ -e $name.{mark} ]; do sleep 0.2; done
            done
        """)
        assert self.guest.run("find /tmp/traffic -name '*.wrong'") == ""

    def assert_flows(self):
        self.guest.run("rm -f /tmp/traffic/*.passed")
        self.await_all("passed")


@contextmanager
def traffic(guest, **mounts):
    """`mounts` gives the mount options for each name. Each writes a file of its name."""
    guest.run("rm -rf /tmp/traffic; mkdir /tmp/traffic; touch /tmp/traffic/go")
    flow = Traffic(guest, list(mounts))
    try:
        for name, options in mounts.items():
            options += f",user={USER},password={PASSWORD},nosharesock,hard"
            guest.run(f"mount --mkdir -t cifs //server/share /mnt/{name} -o {options}")
            guest.run(LOOP.format(name=name))
        flow.assert_flows()
        yield flow
    finally:
        guest.run("rm /tmp/traffic/go")
    flow.await_all("ended")
    guest.run("umount -a -t cifs")
