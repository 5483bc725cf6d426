description: Qwen Code, the Qwen team's coding agent for the terminal

runtime:
  type: node
  version: ">=22"

# The optional packages serve its interactive mode.
install:
  - npm install --global --omit=optional @qwen-code/qwen-code@0.24.4

post_init:
  - qwen --version

files:
  ${agent_dir}/qwen/settings.json: |
    {
      "general": {"enableAutoUpdate": false},
      "privacy": {"usageStatisticsEnabled": false},
      "telemetry": {"enabled": false},
      "memory": {
        "enableManagedAutoMemory": false,
        "enableManagedAutoDream": false,
        "enableAutoSkill": false
      },
      "security": {"auth": {"selectedType": "openai"}}
    }
  # A prompt that began with a slash would be taken for one of its own commands.
  ${agent_dir}/prompt: "Your task:\n\n${task}"

env:
  OPENAI_BASE_URL: ${model_url}
  OPENAI_API_KEY: unused
  OPENAI_MODEL: ${model}
  QWEN_HOME: ${agent_dir}/qwen
  QWEN_CODE_NO_RELAUNCH: "true"
  QWEN_CODE_SUPPRESS_YOLO_WARNING: "1"
  # A controller may take its time, and the model service has limits of its own.
  QWEN_CODE_API_TIMEOUT_MS: "86400000"
  QWEN_STREAM_IDLE_TIMEOUT_MS: "0"

run: >
  "$bin_dir/qwen" --yolo < "$agent_dir/prompt"

results:
  - ${agent_dir}/qwen/projects/*/chats/*.jsonl
