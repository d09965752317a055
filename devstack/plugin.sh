#!/bin/bash
# DevStack's plugin for Berth: one replica on the controller, and the shim in nova-scheduler.
# DevStack sources this file once for each phase. docs/devstack.md describes them.

BERTH_ENDPOINT=http://127.0.0.1:$BERTH_PORT
BERTH_SHIM_TOKEN=$BERTH_CONF_DIR/scheduler.token

function berth_rust_version {
    sed -n 's/^rust-version = "\(.*\)"/\1/p' "$BERTH_DIR/Cargo.toml"
}

function berth_install_packages {
    if [[ -z $BERTH_DATABASE_URL ]]; then
        install_package postgresql
    fi
    berth_install_rust
}

function berth_install_rust {
    is_ubuntu || exit_distro_not_supported "installing Berth"
    if [[ -z $BERTH_BINARY ]]; then
        install_package gcc libc6-dev
        command -v rustup >/dev/null || install_package rustup
        rustup toolchain install --profile minimal --no-self-update "$(berth_rust_version)"
    fi
}

# $1 is berth or berth-agent.
function berth_install_binary {
    if [[ -z $BERTH_BINARY ]]; then
        rustup run "$(berth_rust_version)" cargo build --locked --release --bin "$1" \
            --manifest-path "$BERTH_DIR/Cargo.toml" --target-dir "$BERTH_BUILD_DIR"
    fi
    sudo install -D "${BERTH_BINARY:-$BERTH_BUILD_DIR/release/berth}${1#berth}" "$BERTH_BIN_DIR/$1"
}

function berth_install {
    berth_install_binary berth
    # Not setup_develop, which expects an egg-info folder that the shim's build does not make.
    pip_install "$BERTH_DIR/shim"
}

# A JSON string, which YAML and TOML read too.
function berth_quote {
    python3 -c 'import json, sys; print(json.dumps(sys.argv[1], ensure_ascii=False))' "$1"
}

function berth_configure {
    create_service_user berth admin
    # Each run of stack.sh makes a new cloud, which an earlier run's fleet and holds would not fit.
    berth_forget
    sudo install -d -o "$STACK_USER" -m 700 "$BERTH_CONF_DIR" "$BERTH_STATE_DIR"

    cat >"$BERTH_CONF_DIR/clouds.yaml" <<EOF
clouds:
  berth:
    region_name: $(berth_quote "$REGION_NAME")
    auth:
      auth_url: $(berth_quote "$KEYSTONE_SERVICE_URI/v3")
      username: berth
      password: $(berth_quote "$SERVICE_PASSWORD")
      user_domain_name: $(berth_quote "$SERVICE_DOMAIN_NAME")
      project_name: $(berth_quote "$SERVICE_PROJECT_NAME")
      project_domain_name: $(berth_quote "$SERVICE_DOMAIN_NAME")
EOF
    if is_service_enabled tls-proxy; then
        echo "    cacert: $(berth_quote "$SSL_BUNDLE_FILE")" >>"$BERTH_CONF_DIR/clouds.yaml"
    fi

    {
        echo "listen = \"127.0.0.1:$BERTH_PORT\""
        echo "state_dir = $(berth_quote "$BERTH_STATE_DIR")"
        if [[ -n $BERTH_DATABASE_URL ]]; then
            echo "database_url = $(berth_quote "$BERTH_DATABASE_URL")"
        fi
        printf '\n[cloud]\nname = "berth"\nsync_interval_s = 2\n'
        if [[ -n $BERTH_PROMETHEUS_URL ]]; then
            printf '\n[prometheus]\nurl = %s\n' "$(berth_quote "$BERTH_PROMETHEUS_URL")"
        fi
    } >"$BERTH_CONF_DIR/berth.toml"
}

# Prints the names, which commas or spaces part, one to a line, with $1 once and last.
function berth_ending_in {
    local name
    for name in ${2//,/ }; do
        [[ $name == "$1" ]] || echo "$name"
    done
    echo "$1"
}

# Keeps whatever DevStack and earlier plugins have configured.
function berth_configure_nova {
    local available enabled weighers
    available=$(iniget_multiline "$NOVA_CONF" filter_scheduler available_filters)
    enabled=$(iniget "$NOVA_CONF" filter_scheduler enabled_filters)
    weighers=$(iniget "$NOVA_CONF" filter_scheduler weight_classes)
    [[ -n $enabled ]] || die $LINENO "$NOVA_CONF has no enabled_filters for BerthFilter to follow"

    # shellcheck disable=SC2046 # Each filter is an argument.
    iniset_multiline "$NOVA_CONF" filter_scheduler available_filters \
        $(berth_ending_in nova_berth.BerthFilter "${available:-nova.scheduler.filters.all_filters}")
    iniset "$NOVA_CONF" filter_scheduler enabled_filters \
        "$(berth_ending_in BerthFilter "$enabled" | paste -sd,)"
    iniset "$NOVA_CONF" filter_scheduler weight_classes \
        "$(berth_ending_in nova_berth.BerthWeigher "${weighers:-nova.scheduler.weights.all_weighers}" | paste -sd,)"

    iniset "$NOVA_CONF" berth urls "$BERTH_ENDPOINT"
    # The shim reads it at each call, so the scheduler can start before there is a token.
    iniset "$NOVA_CONF" berth token_file "$BERTH_SHIM_TOKEN"
    iniset "$NOVA_CONF" berth mode "$BERTH_MODE"
    iniset "$NOVA_CONF" berth on_outage "$BERTH_ON_OUTAGE"
}

function berth_start {
    run_process berth "/usr/bin/env OS_CLIENT_CONFIG_FILE=$BERTH_CONF_DIR/clouds.yaml \
$BERTH_BIN_DIR/berth serve --config $BERTH_CONF_DIR/berth.toml"
    test_with_retry "curl --silent --fail --noproxy 127.0.0.1 $BERTH_ENDPOINT/readyz" \
        "Berth did not become ready: see journalctl -u devstack@berth" "$SERVICE_TIMEOUT"
}

# Both tokens go through pipes, since DevStack logs every command.
function berth_make_shim_token {
    sed 's/^/X-Auth-Token: /' "$BERTH_STATE_DIR/admin.token" |
        curl --silent --show-error --fail --noproxy 127.0.0.1 --header @- \
            --data '{"name": "nova-scheduler", "scope": "scheduler"}' "$BERTH_ENDPOINT/v1/tokens" |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["token"])' >"$BERTH_SHIM_TOKEN"
}

function berth_write_rc {
    printf 'export BERTH_URL=%q BERTH_TOKEN_FILE=%q\n' \
        "$BERTH_ENDPOINT" "$BERTH_STATE_DIR/admin.token" >"$BERTH_CONF_DIR/berthrc"
}

# By name, as local.conf may point the settings at folders that hold other things too.
function berth_forget {
    sudo rm -rf "$BERTH_STATE_DIR"/{postgres,admin.token,replica.id} \
        "$BERTH_CONF_DIR"/{berth.toml,clouds.yaml,berthrc,scheduler.token}
}

if is_service_enabled berth; then
    case "$1 ${2:-}" in
    "stack pre-install")
        is_service_enabled n-sch || die $LINENO "Enable Berth only on the node that runs n-sch"
        echo_summary "Installing Berth's packages"
        berth_install_packages
        ;;
    "stack install")
        echo_summary "Installing Berth"
        berth_install
        ;;
    "stack post-config")
        echo_summary "Configuring Berth"
        berth_configure
        # This job of DevStack's may still be rewriting nova.conf.
        async_wait configure_neutron_nova
        berth_configure_nova
        ;;
    "stack extra")
        echo_summary "Starting Berth"
        berth_start
        berth_make_shim_token
        ;;
    "stack test-config")
        berth_write_rc
        ;;
    "unstack ")
        stop_process berth
        ;;
    "clean ")
        berth_forget
        sudo rm -f "$BERTH_BIN_DIR/berth"
        pip_uninstall nova-berth
        ;;
    esac
fi

if is_service_enabled berth-agent; then
    # shellcheck source=devstack/agent.sh
    source "$BERTH_DIR/devstack/agent.sh"
fi
