#!/usr/bin/env bash
# Copies this checkout to every worker of an existing Cloud TPU, and starts training there in the
# background. Not run on a TPU: see docs/how-to/cloud-tpu.md.
set -euo pipefail

if [ $# -lt 2 ] || [[ $1 == -* || $2 == -* ]]; then
  echo "Usage: [PYTHON=python3.11] $0 TPU_NAME ZONE [TRAINING_FLAGS...]" >&2
  exit 2
fi
if ! command -v gcloud >/dev/null; then
  echo "gcloud is not on PATH. Install the Google Cloud CLI." >&2
  exit 1
fi
tpu=$1 zone=$2
shift 2
run=$(printf '%q ' ./run.sh --distributed "$@")
python=$(printf %q "${PYTHON:-python3}")

on_workers() {
  gcloud compute tpus tpu-vm ssh "$tpu" --zone="$zone" --worker=all --command="$1"
}

# A run inherits the lock and holds it until it ends, so a second launch leaves its files alone.
enter='set -e
mkdir -p dgcn_launch
cd dgcn_launch
exec 9>run.lock
flock -n 9 || { echo "A run is still going on this worker. Stop it first." >&2; exit 1; }'

scratch=$(mktemp -d) own_agent=
trap 'rm -r "$scratch"; [ -z "$own_agent" ] || ssh-agent -k >/dev/null' EXIT

# gcloud reaches several workers only with its key in an agent. It makes the key on first use.
key=~/.ssh/google_compute_engine
[ -f "$key" ] || gcloud compute tpus tpu-vm ssh "$tpu" --zone="$zone" --worker=0 --command=true
if ssh-add -l >/dev/null 2>&1; [ $? = 2 ]; then # No agent is running.
  eval "$(ssh-agent -s)" >/dev/null
  own_agent=yes
fi
ssh-add -T "$key.pub" 2>/dev/null || ssh-add "$key"

tar -czf "$scratch/dgcn_launch.tar.gz" -C "$(dirname "$0")/.." --exclude=__pycache__ \
  run.sh pyproject.toml requirements.txt README.md configs dgcn_jax
gcloud compute tpus tpu-vm scp "$scratch/dgcn_launch.tar.gz" "$tpu:" --zone="$zone" --worker=all

# Every worker installs before any starts, because JAX waits only minutes for the other hosts.
on_workers "$enter
tar -xzf ../dgcn_launch.tar.gz
PYTHON=$python ./run.sh setup"

on_workers "$enter
nohup $run >>run.log 2>&1 </dev/null &
echo \$! >run.pid"

ssh="gcloud compute tpus tpu-vm ssh $tpu --zone=$zone --worker=all"
cat >&2 <<END
Started on every worker of $tpu.
Logs: $ssh --command='tail dgcn_launch/run.log'
Stop: $ssh --command='kill \$(cat dgcn_launch/run.pid)'
END
