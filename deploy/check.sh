#!/bin/sh
# Checks the alert rules with promtool, and the chart against a real kube-apiserver on loopback.
# No pod runs, and no cluster of yours is touched.
#
#   deploy/check.sh [CRD_FILE...]
#
# With the CRDs of KServe's ServingRuntime, or of the Prometheus Operator's PodMonitor and
# PrometheusRule, it checks those objects too.
set -eu

for tool in promtool helm kubectl kube-apiserver etcd openssl python3 mserve; do
    command -v "$tool" >/dev/null || {
        echo "$tool is not on the PATH. docs/kubernetes.md says where to get it." >&2
        exit 1
    }
done

deploy=$(cd "$(dirname "$0")" && pwd)
chart=$deploy/helm/mserve
work=$(mktemp -d)
servers=
trap 'kill -KILL $servers 2>/dev/null || :; wait; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
export KUBECONFIG="$work/kubeconfig" KUBECACHEDIR="$work/cache"

step() { printf '\n== %s\n' "$1"; }
fail() { echo "FAILED: $1" >&2; exit 1; }
free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
has_kind() { kubectl get crd "$1" >/dev/null 2>&1; }
# A warning here means a deprecated field, or a pod that breaks the restricted security profile.
accepts() { kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename "$1"; }
plain() { helm "$@" --set image.repository=mserve --set 'models.load={hf://gpt2}'; }
refuses() {
    plain template "$chart" --set "$1" 2>&1 | grep -q "$2" || fail "$1 should be refused with: $2"
}

start_cluster() {
    store=http://127.0.0.1:$(free_port) port=$(free_port) token=$(openssl rand -hex 16)
    echo "$token,check,check,system:masters" >"$work/tokens"
    openssl genrsa -out "$work/signing.key" 2048 2>/dev/null
    etcd --data-dir "$work/etcd" --listen-client-urls "$store" --advertise-client-urls "$store" \
        --listen-peer-urls "http://127.0.0.1:$(free_port)" >"$work/etcd.log" 2>&1 &
    servers=$!
    kube-apiserver --etcd-servers "$store" --cert-dir "$work/certs" --secure-port "$port" \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
        --token-auth-file "$work/tokens" --authorization-mode RBAC \
        --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer https://localhost \
        --service-account-key-file "$work/signing.key" \
        --service-account-signing-key-file "$work/signing.key" >"$work/apiserver.log" 2>&1 &
    servers="$servers $!"
    {
        kubectl config set-cluster check --server "https://127.0.0.1:$port" \
            --certificate-authority "$work/certs/apiserver.crt"
        kubectl config set-credentials check --token "$token"
        kubectl config set-context check --cluster check --user check --namespace check
        kubectl config use-context check
    } >/dev/null
    for _ in $(seq 120); do
        if kubectl get --raw /readyz >/dev/null 2>&1; then return; fi
        sleep 0.5
    done
    tail "$work/etcd.log" "$work/apiserver.log" >&2
    fail "kube-apiserver did not start."
}

step "Alert rules"
promtool check rules "$chart/files/alerts.yaml"
promtool test rules "$deploy/prometheus/alerts.test.yaml"

step "The chart refuses bad values"
helm lint --strict "$chart" --values "$deploy/helm/every-feature.yaml"
refuses replicaCount=3 replicaCount
refuses config.inference_key=secret "the chart's to set"
refuses autoscaling.enabled=true,autoscaling.cpuPercent=0 "has no target"

step "mserve reads the chart's config.properties as it was meant"
helm template "$chart" --values "$deploy/helm/every-feature.yaml" \
    --show-only templates/configmap.yaml | sed -n '/config.properties: |/,$s/^    //p' >"$work/written"
mserve config --ncs --ts-config "$work/written" --model-store "$work" >"$work/read" 2>"$work/warnings" ||
    fail "$(cat "$work/warnings")"
[ ! -s "$work/warnings" ] || fail "$(cat "$work/warnings")"
for meant in 'max_request_size  *100000000 ' 'AWS_\\w+ ' 'disable_token_authorization  *false '; do
    grep "$meant" "$work/read" || fail "No setting matches $meant"
done

step "Starting kube-apiserver"
start_cluster
kubectl create namespace check
kubectl label namespace check pod-security.kubernetes.io/warn=restricted
for file in "$@"; do
    kubectl apply --server-side --filename "$file"
    kubectl wait --for condition=Established --filename "$file"
done

step "The defaults"
plain template first "$chart" --namespace check | accepts -

step "Keys outlast an upgrade, and a new setting replaces the pods"
field() { kubectl get "$1" first-mserve --output "jsonpath={$2}"; }
plain install first "$chart" >/dev/null
keys=$(field secret .data) pods=$(field deployment .spec.template)
plain upgrade first "$chart" --set config.job_queue_size=500 >/dev/null
[ "$keys" = "$(field secret .data)" ] || fail "The upgrade changed the keys."
[ "$pods" != "$(field deployment .spec.template)" ] || fail "The upgrade left the pods as they were."
helm uninstall first

step "Every feature"
if has_kind podmonitors.monitoring.coreos.com && has_kind prometheusrules.monitoring.coreos.com; then
    monitored=true
else
    monitored=false
    echo "SKIPPED: PodMonitor and PrometheusRule, whose CRDs were not given."
fi
helm template second "$chart" --namespace check --values "$deploy/helm/every-feature.yaml" \
    --set "monitoring.podMonitor=$monitored,monitoring.alerts=$monitored" | accepts -

step "KServe"
if has_kind servingruntimes.serving.kserve.io; then
    accepts "$deploy/kserve/runtime.yaml"
else
    echo "SKIPPED: the ServingRuntime, whose CRD was not given."
fi

step "Passed"
