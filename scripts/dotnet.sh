#!/usr/bin/env bash
# Runs the dotnet that set-up installed, so that it calls nobody and leaves nothing running.
set -euo pipefail
DOTNET_ROOT=$(realpath "$(dirname "$0")/../.tools/dotnet/lib/dotnet")
export DOTNET_ROOT DOTNET_CLI_HOME=$DOTNET_ROOT/home
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_GENERATE_ASPNET_CERTIFICATE=false
export DOTNET_ADD_GLOBAL_TOOLS_TO_PATH=false DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=true
export DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK=true DOTNET_SDK_VULNERABILITY_CHECK_DISABLE=true
export NuGetAudit=false NUGET_CERT_REVOCATION_MODE=offline
export MSBUILDDISABLENODEREUSE=1 DOTNET_CLI_USE_MSBUILD_SERVER=0 UseSharedCompilation=false
export DOTNET_EnableDiagnostics=0 DOTNET_LTTNG=0 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
# Short programs gain nothing from the optimising compiler or a second collector thread.
export DOTNET_TieredPGO=0 DOTNET_TC_BackgroundWorkerTimeoutMs=0 DOTNET_gcConcurrent=0
export DOTNET_gcServer=0 DOTNET_TC_CallCountThreshold=FFFF
exec "$DOTNET_ROOT/dotnet" "$@"
