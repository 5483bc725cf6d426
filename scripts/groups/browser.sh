# shellcheck shell=bash
# Chromium, and the Playwright that drives it in the tests of the console.

browser_needs() {
    need "has chromium" "chromium fonts-dejavu-core" ""
}

browser_install() {
    install_python_tools tests/clients/browser.txt
}
