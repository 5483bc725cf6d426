description: iFlow CLI, a coding agent for the terminal

runtime:
  type: node
  version: ">=22"

install:
  - npm install --global @iflow-ai/iflow-cli@0.5.17

files:
  ~/.iflow/settings.json: |
    {
      "selectedAuthType": "openai-compatible",
      "apiKey": "unused",
      "baseUrl": ${model_url:json},
      "modelName": ${model:json},
      "searchApiKey": "unused",
      "disableAutoUpdate": true,
      "shellTimeout": 360000,
      "tokensLimit": 128000
    }

env:
  IFLOW_API_KEY: unused
  IFLOW_BASE_URL: ${model_url}
  IFLOW_MODEL_NAME: ${model}

# A prompt that began with a dash or a slash would be taken for an option or a command.
run: >
  "$bin_dir/iflow" -p "Your task: $task" --yolo
