test_libraries = [hutch_dep, dependency('cmocka'), dependency('jansson')]
foreach name : ['json', 'e2b', 'ports', 'encodings', 'model', 'multipart', 'transcript', 'requests', 'ragflow', 'dialects', 'settings', 'diagnosis', 'reference', 'installer', 'advice', 'activity', 'keys', 'metrics', 'streams', 'host_faults']
  test(
    name,
    executable('test-' + name, 'test_' + name + '.c', dependencies: test_libraries),
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    protocol: 'tap',
  )
endforeach

# Each filter is compiled for both architectures, whichever this machine is.
foreach architecture : ['x86_64', 'aarch64']
  filters = custom_target(
    output: 'filters_' + architecture + '.h',
    command: [syscall_policy, architecture],
    capture: true,
  )
  test(
    'filters-' + architecture,
    executable(
      'test-filters-' + architecture,
      'test_filters.c',
      filters,
      c_args: ['-DFILTERS="filters_@0@.h"'.format(architecture), '-DARCHITECTURE="@0@"'.format(architecture)],
      dependencies: [base_dep, dependency('cmocka'), dependency('libseccomp')],
    ),
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    protocol: 'tap',
  )
endforeach

# The C library's DNS parser is the oracle for ours.
resolv = compiler.find_library('resolv')
foreach name : ['policy', 'network_parsers', 'gateway']
  test(
    name,
    executable('test-' + name, 'test_' + name + '.c', dependencies: [test_libraries, resolv]),
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    protocol: 'tap',
    timeout: 120,
  )
endforeach
