# The names that each agent's action.yml declares. Each commit is the newest that could be read, and need not be a release.
anthropics/claude-code-action@v1:
  commit: 5e3807805881151f639bf3eeeef3dc2e14bd5ed3
  inputs: [
    additional_permissions, allowed_bots, allowed_non_write_users, anthropic_api_key, anthropic_federation_rule_id,
    anthropic_oidc_audience, anthropic_organization_id, anthropic_service_account_id, anthropic_workspace_id,
    assignee_trigger, base_branch, bot_id, bot_name, branch_name_template, branch_prefix, classify_inline_comments,
    claude_args, claude_code_oauth_token, display_report, exclude_comments_by_actor, github_token,
    include_comments_by_actor, include_fix_links, label_trigger, path_to_bun_executable, path_to_claude_code_executable,
    plugin_marketplaces, plugins, prompt, settings, show_full_output, ssh_signing_key, track_progress, trigger_phrase,
    use_bedrock, use_commit_signing, use_foundry, use_sticky_comment, use_vertex,
  ]
  outputs: [branch_name, execution_file, github_token, session_id, structured_output]

openai/codex-action@v1:
  commit: 31b87ed527db8e2aa03e45e077c76285f7c53cef
  inputs: [
    allow-bot-users, allow-bots, allow-users, codex-args, codex-home, codex-user, codex-version, effort, model,
    openai-api-key, output-file, output-schema, output-schema-file, permission-profile, prompt, prompt-file,
    responses-api-endpoint, safety-strategy, sandbox, working-directory,
  ]
  outputs: [codex-version, final-message]

google-github-actions/run-gemini-cli@v0:
  commit: 8625910245fcc63a80f91cb677009073a5e13459
  inputs: [
    extensions, gcp_access_token_scopes, gcp_location, gcp_project_id, gcp_service_account, gcp_token_format,
    gcp_workload_identity_provider, gemini_api_key, gemini_cli_version, gemini_debug, gemini_model, google_api_key,
    prompt, settings, upload_artifacts, use_gemini_code_assist, use_pnpm, use_vertex_ai, workflow_name,
  ]
  outputs: [error, summary]
