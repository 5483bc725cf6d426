project(
  'hutch',
  'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: [
    'c_std=gnu17',
    'buildtype=debugoptimized',
    'warning_level=2',
    'wrap_mode=nofallback',
    'b_pie=true',
  ],
)

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  compiler.get_supported_arguments(
    '-Wshadow',
    '-Wconversion',
    '-Wno-sign-conversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wvla',
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,--gc-sections', language: 'c')

# hutch-image loads these inside a sandbox, which sees nothing outside /usr unless it is told.
image_libraries = [
  dependency('libarchive'),
  dependency('libcrypto'),
  dependency('libcurl'),
  dependency('zlib'),
]
library_folder = ''
foreach library : image_libraries
  folder = library.get_variable(pkgconfig: 'libdir', default_value: '/usr/lib')
  if not folder.startswith('/usr/') and not folder.startswith('/lib')
    library_folder = folder
  endif
endforeach

configure_file(
  output: 'build_info.h',
  configuration: {
    'HUTCH_VERSION': '"@0@"'.format(meson.project_version()),
    'HUTCH_LIBRARY_FOLDER': '"@0@"'.format(library_folder),
    'HUTCH_PREPARED_PYTHON': '"@0@"'.format(get_option('python')),
    'HUTCH_PREPARED_NODE': '"@0@"'.format(get_option('node')),
  },
)
includes = include_directories('.', 'src')

subdir('agents')
subdir('src')
subdir('runtimes')

hutch = executable('hutch', 'src/cli/main.c', dependencies: hutch_dep)

# The keeper copies this folder into the sandboxes' root.
custom_target(
  'libexec',
  output: 'libexec.stamp',
  input: [helper_programs, runtime_files],
  command: [
    'sh',
    '-ec',
    'rm -rf libexec.new; mkdir libexec.new; cp "$@" libexec.new; rm -rf libexec; mv libexec.new libexec; touch libexec.stamp',
    'gather',
    '@INPUT@',
  ],
  build_by_default: true,
)

if get_option('tests')
  subdir('tests/unit')
  subdir('tests/fuzz')
endif
if get_option('bench')
  subdir('bench')
endif
