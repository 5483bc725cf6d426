#!/usr/bin/env bash
# Runs Maven with a repository in .tools, on a JVM that is tuned for short work.
set -euo pipefail
repository=$(realpath --canonicalize-missing "$(dirname "$0")/../.tools/maven")
export MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmn256m -XX:-UsePerfData
    --add-opens java.base/java.lang=ALL-UNNAMED ${MAVEN_OPTS:-}"
exec mvn --batch-mode --quiet "-Dmaven.repo.local=$repository" "$@"
