description: The SWE-agent team's small agent, whose one tool is bash

runtime:
  type: python
  version: ">=3.10"

install:
  - pip install --no-compile mini-swe-agent==2.4.6 litellm==1.114.2

# Compiles only the modules that it uses, and proves that it starts.
post_init:
  - LITELLM_LOCAL_MODEL_COST_MAP=True MSWEA_GLOBAL_CONFIG_DIR=$agent_dir/config
    python -c 'import minisweagent.run.mini, minisweagent.models.litellm_model,
    minisweagent.agents.interactive, openai.resources'

files:
  ${agent_dir}/task.yaml: |
    run:
      task: ${task:json}
    model:
      model_kwargs:
        api_base: ${model_url:json}
        api_key: unused
        # A controller may take its time, and the model service has limits of its own.
        timeout: 86400

env:
  MSWEA_CONFIGURED: "true"
  MSWEA_COST_TRACKING: ignore_errors
  MSWEA_GLOBAL_CONFIG_DIR: ${agent_dir}/config
  MSWEA_SILENT_STARTUP: "1"
  # Otherwise litellm downloads a price list as it starts.
  LITELLM_LOCAL_MODEL_COST_MAP: "True"

run: >
  "$bin_dir/mini" --model "openai/$model" --yolo --exit-immediately --cost-limit 0
  --config "$agent_dir"/lib/python3*/site-packages/minisweagent/config/mini.yaml
  --config "$agent_dir/task.yaml" --output "$results_dir/trajectory.json"
