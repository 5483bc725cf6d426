# shellcheck shell=bash disable=SC2154
# What builds the SDKs: flit, Zod, .NET in .tools/dotnet, and Maven's plugins in .tools/maven.

# shellcheck source=node22.sh
source scripts/groups/node22.sh

sdk_needs() {
    need "has javac" "default-jdk-headless" "openjdk=17"
    need "has mvn" "maven" "maven openjdk=17"
}

sdk_install() {
    install_python_client flit
    install_npm_client zod
    sdk_install_dotnet
    sdk_fetch_maven_plugins
}

sdk_install_dotnet() {
    local prefix=$tools/dotnet client
    [[ ! -x $prefix/lib/dotnet/dotnet ]] || return 0
    client=$(conda_client) || die "the tests need .NET 10 from conda-forge. Put micromamba, mamba or
conda on PATH and try again, or unpack its SDK so that $prefix/lib/dotnet/dotnet exists."
    say "Installing from conda-forge into $prefix: dotnet-sdk"
    "$client" create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge dotnet-sdk=10.0.401
}

# Building the projects without their sources fetches exactly what the real builds need.
sdk_fetch_maven_plugins() {
    local poms=(sdk/jvm/{,java/,kotlin/,lint/}pom.xml tests/sdk/pom.xml) bare=$tools/maven/bare
    ! cat "${poms[@]}" | cmp -s - "$bare/installed" || return 0
    say "Fetching with Maven into $tools/maven: the JVM SDKs' plugins and libraries"
    mkdir -p "$bare"
    cp --parents "${poms[@]}" sdk/jvm/lint/checkstyle.xml "$bare"
    scripts/maven.sh --file "$bare/sdk/jvm" install
    scripts/maven.sh --file "$bare/tests/sdk" compile dependency:build-classpath
    scripts/maven.sh --file "$bare/sdk/jvm/lint" checkstyle:check ktlint:check
    cat "${poms[@]}" >"$bare/installed"
}
