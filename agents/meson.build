# Embedded, so that they are found wherever the binary is.
shipped_recipes = custom_target(
  input: files('iflow-cli.yaml', 'mini-swe-agent.yaml', 'qwen-code.yaml', 'swe-agent.yaml'),
  output: 'shipped_recipes.h',
  command: [find_program('../scripts/embed_recipes.py'), '@INPUT@'],
  capture: true,
)
