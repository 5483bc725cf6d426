executable(
  'hutch-load',
  'load.c',
  'target_exec.c',
  'target_http.c',
  dependencies: [base_dep, dependency('threads')],
)
