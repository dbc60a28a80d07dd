#!/bin/sh
# Unpacks Debian's sources of the dependencies, for builds that cannot use this system's libraries and cannot download.
#
#     scripts/debian_sources.sh FOLDER && cmake -DFERRULE_SOURCES_FOLDER=FOLDER ...
set -eu

mkdir -p "$1/apt/lists/partial" "$1/apt/sources"
cd "$1"
# Lists of its own leave the system's configuration alone, and need no root.
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Origin: Debian' 'Component: main' |
  grep -v -e -security -e -updates | sort -u >apt/sources/debian.list
apt_get() {
  apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/apt/sources" \
    -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o APT::Sandbox::User="$(id -un)" "$@"
}
apt_get update

for pair in googletest jpeg:libjpeg-turbo re2 spng:libspng uchardet utf8proc zlib; do
  name=${pair%:*} package=${pair#*:}
  [ ! -d "$name" ] || continue
  apt_get source --download-only --only-source "$package"
  dpkg-source --no-check --no-copy --extract "$package"_*.dsc "$name" >/dev/null
  rm "$package"_*
done
ln -sfn zlib minizip
# Debian leaves out the tables that RE2 generates.
[ -f re2/re2/perl_groups.cc ] ||
  make --silent -C re2 REBUILD_TABLES=1 re2/unicode_casefold.cc re2/unicode_groups.cc re2/perl_groups.cc

# Installed headers serve for any system. They are laid out as in a release.
for pair in cli11/include:CLI fmt/include:fmt highway:hwy json/include:nlohmann protozero/include:protozero \
  stb:stb/stb_image.h xxhash:xxhash.h; do
  mkdir -p "${pair%:*}"
  ln -sf "/usr/include/${pair#*:}" "${pair%:*}/"
done
