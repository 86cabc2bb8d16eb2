name: crystal-host check
description: Find dead references in AGENTS.md, CLAUDE.md and other instructions for coding agents.
inputs:
  paths:
    description: Files or folders to read, one on each line. By default, instruction files and project notes.
    default: ""
  since:
    description: Report only what has broken since this commit, which the checkout must have.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    # Inputs reach the script only as variables, so none can be run as code.
    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        CHECK_PATHS: ${{ inputs.paths }}
        CHECK_SINCE: ${{ inputs.since }}
      run: bash "$GITHUB_ACTION_PATH/check.sh"
