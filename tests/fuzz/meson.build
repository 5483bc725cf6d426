# These need clang. tests/e2e/fuzzers.py builds them, in build-fuzz; other builds only tell the
# linter how. There are four programs because the parts of Hutch use some of the same names.
source_folder = '../../src'
fuzzer = {
  'build_by_default': false,
  'link_whole': static_library(
    'driver',
    'checks.c',
    'driver.c',
    'mutator.c',
    dependencies: base_dep,
    build_by_default: false,
  ),
}
fuzzer_libraries = [base_dep, dependency('jansson'), declare_dependency(link_args: ['-lstdc++', '-lm'])]
libfuzzer = '-l:libclang_rt.fuzzer_no_main-@0@.a'.format(host_machine.cpu_family())

alias_target(
  'fuzzers',
  executable(
    'fuzz-server',
    'agent_targets.c',
    'base_targets.c',
    'fake_isolation.c',
    'file_targets.c',
    'http_targets.c',
    'network_targets.c',
    'prompt_work.c',
    'script.c',
    'server_targets.c',
    source_folder / 'agent/model/rock/log_file.c',
    source_folder / 'guest/service/users.c',
    source_folder / 'guest/service/watcher.c',
    dependencies: [hutch_dep, fuzzer_libraries],
    link_args: [
      libfuzzer,
      '-Wl,--wrap=event_base_dispatch,--wrap=work_start,--wrap=work_drop,--wrap=work_join',
    ],
    kwargs: fuzzer,
  ),
  executable(
    'fuzz-image',
    'image_targets.c',
    image_parts,
    dependencies: [image_libraries, fuzzer_libraries],
    link_args: [libfuzzer, '-Wl,--wrap=digest_check'],
    kwargs: fuzzer,
  ),
  executable(
    'fuzz-wasm',
    'wasm_targets.c',
    source_folder / 'guest/protocol.c',
    source_folder / 'isolation/wasm/host/archive.c',
    source_folder / 'isolation/wasm/host/descriptors.c',
    source_folder / 'isolation/wasm/host/paths.c',
    source_folder / 'isolation/wasm/host/tree.c',
    dependencies: fuzzer_libraries,
    link_args: libfuzzer,
    kwargs: fuzzer,
  ),
  executable(
    'fuzz-builder',
    'builder_targets.c',
    builder_parts,
    objects: confined_base.extract_objects(
      'guest/protocol.c',
      'isolation/native/lockdown.c',
      'isolation/native/namespaces.c',
    ),
    dependencies: fuzzer_libraries,
    link_args: [libfuzzer, '-Wl,--wrap=fork,--wrap=kill,--wrap=syscall'],
    kwargs: fuzzer,
  ),
)
