# shellcheck shell=bash
# The clients of ROCK and SandboxFusion, and what those dialects' guests need.

dialects_needs() {
    need "has_guest_modules jinja2 pytest" "python3-jinja2 python3-pytest" "jinja2 pytest"
    need "has g++" "g++" ""
}

dialects_install() {
    install_python_client rock
    install_python_client sandboxfusion
}
