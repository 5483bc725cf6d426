base_sources = files(
  'base/base64.c',
  'base/buffer.c',
  'base/error.c',
  'base/fd.c',
  'base/json_check.c',
  'base/json_read.c',
  'base/json_write.c',
  'base/log.c',
  'base/memory.c',
  'base/packet.c',
  'base/random.c',
  'base/span.c',
  'base/utf8.c',
)
base_dep = declare_dependency(
  include_directories: includes,
  link_with: static_library('base', base_sources, include_directories: includes),
)

server_sources = files(
  'api/api.c',
  'api/media_type.c',
  'api/native/native_api.c',
  'api/native/post_run.c',
  'api/native/run_reply.c',
  'api/native/run_request.c',
  'api/ragflow/python_literal.c',
  'api/ragflow/ragflow.c',
  'api/ragflow/rate_limit.c',
  'api/ragflow/reply.c',
  'base/work.c',
  'cli/config_file.c',
  'cli/data_dir.c',
  'cli/diagnosis.c',
  'cli/doctor.c',
  'cli/local.c',
  'cli/loop.c',
  'cli/remote.c',
  'cli/run.c',
  'cli/run_request.c',
  'cli/serve.c',
  'cli/setting_values.c',
  'cli/settings.c',
  'engine/catalog.c',
  'engine/engine.c',
  'engine/environment.c',
  'engine/execution.c',
  'engine/guest.c',
  'engine/image.c',
  'engine/installer/index_settings.c',
  'engine/installer/installer.c',
  'engine/installer/npm_settings.c',
  'engine/installer/package_change.c',
  'engine/installer/pip_settings.c',
  'engine/language.c',
  'engine/launch.c',
  'engine/limits.c',
  'engine/outputs.c',
  'engine/pool.c',
  'engine/run.c',
  'engine/supply.c',
  'engine/transcript.c',
  'guest/image/reference.c',
  'guest/protocol.c',
  'isolation/native/identity.c',
  'isolation/native/link.c',
  'isolation/native/native.c',
  'isolation/native/native_template.c',
  'net/address.c',
  'net/http_client.c',
  'net/http_server.c',
  'net/linger.c',
  'net/listener.c',
  'net/policy.c',
  'net/policy_check.c',
  'net/relay.c',
  'net/special.c',
)
# Embedded, so that the document always matches the binary that serves it.
openapi_document = custom_target(
  input: 'api/native/openapi.json',
  output: 'openapi_document.h',
  command: [
    'sh',
    '-ec',
    'echo "static const unsigned char openapi_document[] = {"; od -An -v -tu1 "$0" | sed -E "s/[0-9]+/&,/g"; echo "};"',
    '@INPUT@',
  ],
  capture: true,
)
libraries = [
  base_dep,
  dependency('threads'),
  dependency('libevent_core'),
  dependency('libmicrohttpd'),
  dependency('libcurl'),
  dependency('yaml-0.1'),
]
hutch_dep = declare_dependency(
  dependencies: libraries,
  link_with: static_library('server', server_sources, openapi_document, dependencies: libraries),
)

syscall_policy = executable(
  'syscall-policy',
  'isolation/native/syscall_policy.c',
  include_directories: includes,
  dependencies: dependency('libseccomp', native: true),
  c_args: '-D_GNU_SOURCE',
  native: true,
)
syscall_filters = custom_target(
  'syscall_filters.h',
  output: 'syscall_filters.h',
  command: [syscall_policy, host_machine.cpu_family()],
  capture: true,
)

# What runs in or beside a sandbox links the C library alone. A sanitizer's runtime cannot go
# there, so a sanitized build makes undefined behaviour trap instead.
confined = {
  'include_directories': includes,
  'override_options': ['b_sanitize=none', 'b_lundef=false'],
  'gnu_symbol_visibility': 'hidden',
  'c_args': get_option('b_sanitize') == 'none' ? [] : [
    '-fsanitize=undefined',
    '-fsanitize-undefined-trap-on-error',
  ],
}
confined_base = static_library(
  'confined',
  base_sources,
  'guest/protocol.c',
  'isolation/native/lockdown.c',
  syscall_filters,
  kwargs: confined,
)
static_program = confined + {'link_with': confined_base, 'link_args': '-static', 'pie': false}
template_sources = files(
  'isolation/native/template/fork_server.c',
  'isolation/native/template/inheritance.c',
)
template_library = confined + {'link_with': confined_base, 'name_prefix': ''}
dl = compiler.find_library('dl', required: false)

helper_programs = [
  executable('hutch-init', 'guest/init.c', 'guest/workspace.c', kwargs: static_program),
  executable(
    'hutch-builder',
    'isolation/native/builder.c',
    'isolation/native/builder_main.c',
    'isolation/native/census.c',
    'isolation/native/cgroup.c',
    'isolation/native/cgroup_home.c',
    'isolation/native/children.c',
    'isolation/native/identity.c',
    'isolation/native/keeper.c',
    'isolation/native/mounts.c',
    'isolation/native/options.c',
    'isolation/native/root.c',
    kwargs: static_program,
  ),
  # The exception: it runs only on the host's /usr, and is shown HUTCH_LIBRARY_FOLDER.
  executable(
    'hutch-image',
    'guest/image/blob.c',
    'guest/image/budget.c',
    'guest/image/bundle.c',
    'guest/image/decompress.c',
    'guest/image/download.c',
    'guest/image/entry.c',
    'guest/image/layer.c',
    'guest/image/main.c',
    'guest/image/manifest.c',
    'guest/image/platform.c',
    'guest/image/progress.c',
    'guest/image/reference.c',
    'guest/image/registry.c',
    'guest/image/source.c',
    'guest/image/tar.c',
    'guest/image/tree.c',
    dependencies: image_libraries,
    kwargs: confined + {'link_with': confined_base},
  ),
  shared_module(
    'hutch_template.abi3',
    'isolation/native/template/python.c',
    template_sources,
    dependencies: [
      dl,
      dependency('python3', include_type: 'system').partial_dependency(compile_args: true, includes: true),
    ],
    kwargs: template_library,
  ),
  shared_module(
    'hutch_template',
    'isolation/native/template/node.c',
    'isolation/native/template/threads.c',
    'isolation/native/template/v8_random.c',
    template_sources,
    name_suffix: 'node',
    dependencies: dl,
    kwargs: template_library,
  ),
]
