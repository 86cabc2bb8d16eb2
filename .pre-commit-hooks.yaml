- id: crystal-host-check
  name: Dead references in agents' instructions
  entry: crystal-host check
  language: python
  # A commit that deletes a file breaks instructions that it does not touch.
  always_run: true
  pass_filenames: false
  stages: [pre-commit, manual]
  minimum_pre_commit_version: "3.2.0"
