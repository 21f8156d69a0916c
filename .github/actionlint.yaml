paths:
  .github/workflows/*.yml:
    ignore:
      # GitHub's job context has these two; actionlint 1.7.12 does not list them.
      - 'property "workflow_(repository|sha)" is not defined in object type \{check_run_id'
      # Nor does it know this key of GitHub's.
      - 'unexpected key "queue" for "concurrency" section'
