#!/bin/bash
# install.sh ROOT IMAGE PACKAGE...
# Unpacks a Debian 13 image into the folder ROOT, and installs the packages there.
# The machine's apt downloads them, because it knows the machine's mirror and proxy.
set -euo pipefail
root=$1 image=$2
shift 2
downloads=$root/downloads
mkdir -p "$downloads/lists/partial" "$downloads/archives/partial"

container=$(docker create --pull never --network none "$image" true)
trap 'docker rm "$container" > /dev/null' EXIT
docker export "$container" | tar --extract --directory "$root"

keyring=$root/usr/share/keyrings/debian-archive-keyring.gpg
sed "s|^deb |&[signed-by=$keyring] |" "$root/etc/apt/sources.list" > "$downloads/sources.list"
cat > "$downloads/apt.conf" <<END
Dir::Cache "$downloads";
Dir::Etc::SourceList "$downloads/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "$downloads/lists";
Dir::State::extended_states "$downloads/extended_states";
Dir::State::status "$root/var/lib/dpkg/status";
APT::Install-Recommends "false";
END
apt-get --config-file "$downloads/apt.conf" --quiet update
apt-get --config-file "$downloads/apt.conf" --quiet --yes --download-only install "$@"

# Exit status 101 tells each package not to start its service.
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
cp --archive --remove-destination /dev/null /dev/zero /dev/urandom "$root/dev"
unshare --net --pid --fork --kill-child --mount-proc="$root/proc" chroot "$root" sh -c '
    DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes --no-install-recommends \
        --option Dpkg::Options::=--force-unsafe-io install /downloads/archives/*.deb'
rm -rf "$downloads" "$root/.dockerenv"
