extends: ORG/platform/policy.yaml@main
