description: SWE-agent, from its repository or from a folder of yours

runtime:
  type: python
  version: ">=3.11"

# Version 1.1.0. The package on PyPI is years older.
source: https://github.com/SWE-agent/SWE-agent.git#3ea751c087f3

# Editable, since the package needs the config and tools folders beside it.
install:
  - pip install --editable "$source_dir"

before_run:
  - touch ~/.bashrc

env:
  # Otherwise litellm downloads a price list as it starts.
  LITELLM_LOCAL_MODEL_COST_MAP: "True"

# Its own reset of the repository begins with a fetch, which needs the network.
run: >
  "$bin_dir/sweagent" run --config "$source_dir/config/default.yaml"
  --output_dir "$results_dir"
  --env.deployment.type local
  --env.repo.type preexisting --env.repo.repo_name "${project#/}" --env.repo.reset false
  --problem_statement.type text_file --problem_statement.path "$task_file"
  --problem_statement.id task
  --agent.model.name "openai/$model" --agent.model.api_base "$model_url"
  --agent.model.api_key unused --agent.model.max_input_tokens 0
  --agent.model.per_instance_cost_limit 0 --agent.model.total_cost_limit 0
