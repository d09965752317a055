#!/bin/bash
# The phases of berth-agent, on a node with n-cpu and libvirt. plugin.sh sources this file.

BERTH_AGENT=("$BERTH_BIN_DIR/berth-agent" --config "$BERTH_CONF_DIR/agent.toml" --state-dir "$BERTH_AGENT_STATE_DIR")

function berth_agent_configure {
    berth_agent_forget
    sudo install -d -o "$STACK_USER" -m 700 "$BERTH_CONF_DIR"
    cat >"$BERTH_CONF_DIR/agent.toml" <<EOT
urls = [$(berth_quote "${BERTH_AGENT_URL:-$BERTH_ENDPOINT}")]
token_file = $(berth_quote "${BERTH_AGENT_TOKEN_FILE:-$BERTH_CONF_DIR/agent.token}")
nova_conf = [$(berth_quote "$NOVA_CPU_CONF")]
libvirt_uri = $(berth_quote "$BERTH_LIBVIRT_URI")
libvirt_run_dir = $(berth_quote "$BERTH_LIBVIRT_RUN_DIR")
hook = $(berth_quote "$BERTH_LIBVIRT_HOOK")
interval_s = 10
isolate = ${BERTH_AGENT_ISOLATE,,}
EOT
    printf '#!/bin/bash\nexec %shook "$@"\n' "$(printf '%q ' "${BERTH_AGENT[@]}")" >"$BERTH_CONF_DIR/hook"
    sudo install -D "$BERTH_CONF_DIR/hook" "$BERTH_LIBVIRT_HOOK"
    rm "$BERTH_CONF_DIR/hook"
    # It looks for hooks only when it starts.
    restart_service libvirtd
}

# Berth knows the host only once nova-compute has registered it.
function berth_agent_make_token {
    test_with_retry "$BERTH_BIN_DIR/berth tokens create agent --scope samples \
--host \$(virsh --connect $BERTH_LIBVIRT_URI hostname) --out $BERTH_CONF_DIR/agent.token \
--url $BERTH_ENDPOINT --token-file $BERTH_STATE_DIR/admin.token" \
        "Berth did not find this compute host" "$SERVICE_TIMEOUT"
}

function berth_agent_forget {
    sudo rm -f "$BERTH_LIBVIRT_HOOK" "$BERTH_CONF_DIR"/{agent.toml,agent.token} \
        "$BERTH_AGENT_STATE_DIR"/{state.json,pinning,lock}
}

case "$1 ${2:-}" in
"stack pre-install")
    if ! is_service_enabled n-cpu || [[ $VIRT_DRIVER != libvirt ]]; then
        die $LINENO "berth-agent needs n-cpu with VIRT_DRIVER=libvirt"
    fi
    berth_install_rust
    ;;
"stack install")
    berth_install_binary berth-agent
    ;;
"stack post-config")
    berth_agent_configure
    ;;
"stack test-config")
    [[ -n $BERTH_AGENT_TOKEN_FILE ]] || berth_agent_make_token
    run_process berth-agent "${BERTH_AGENT[*]} run" "" root
    [[ $BERTH_AGENT_PIN != True ]] || sudo "${BERTH_AGENT[@]}" pin
    ;;
"unstack ")
    stop_process berth-agent
    sudo "${BERTH_AGENT[@]}" unpin || echo "Guests may still be pinned"
    ;;
"clean ")
    berth_agent_forget
    sudo rm -f "$BERTH_BIN_DIR/berth-agent"
    ;;
esac
