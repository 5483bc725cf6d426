# shellcheck shell=bash disable=SC2154
# Ray in .tools/clients/ray, and nginx with its JavaScript module in .tools/nginx.

cluster_needs() {
    need "has ip" "iproute2" ""
    need "has unshare" "util-linux" ""
}

cluster_install() {
    install_python_client ray
    cluster_unpack_nginx
}

# Unpacked and not installed, since its package starts a web server that is open to the network.
cluster_unpack_nginx() {
    local folder=$tools/nginx
    [[ ! -f $folder/usr/lib/nginx/modules/ngx_http_js_module.so ]] || return 0
    say "Unpacking into $folder: nginx libnginx-mod-http-js"
    mkdir -p "$folder"
    (cd "$folder" && apt-get -qq download nginx libnginx-mod-http-js &&
        dpkg-deb --extract nginx_*.deb . && dpkg-deb --extract libnginx-mod-http-js_*.deb . &&
        rm ./*.deb)
}
