#!/usr/bin/env bash
# Runs a PostgreSQL server on loopback until it is stopped: postgres.sh FOLDER PORT [OPTION...]
#
# The first run makes the folder, and the database `animus`. Its owner `animus` is no superuser, and
# has the password below. The options go to the server.
set -euo pipefail
folder=$1 port=$2 password=test-password-6d1f
shift 2
PATH="$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH"

# PostgreSQL refuses to run as root.
as_owner=()
if ((EUID == 0)); then as_owner=(setpriv --reuid postgres --regid postgres --clear-groups); fi
cd /

if [[ ! -e $folder/data ]]; then
    mkdir -p "$folder"
    if ((EUID == 0)); then chown -R postgres: "$folder"; fi
    "${as_owner[@]}" initdb --pgdata "$folder/data" --encoding UTF8 --locale C.UTF-8 --no-sync \
        --auth-host scram-sha-256 --auth-local peer >/dev/null
    printf '%s\n' "CREATE ROLE animus LOGIN PASSWORD '$password'" "CREATE DATABASE animus OWNER animus" |
        "${as_owner[@]}" postgres --single -D "$folder/data" postgres >/dev/null
fi
exec "${as_owner[@]}" postgres -D "$folder/data" -h 127.0.0.1 -p "$port" -k '' -c max_connections=400 "$@"
