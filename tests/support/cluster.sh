#!/usr/bin/env bash
# Usage: unshare --net --pid --fork --mount-proc cluster.sh FOLDER COMMAND...
# Runs COMMAND beside a one-node Slurm. The namespaces keep it off the network, and end it with the command.
set -euo pipefail
folder=$1
shift
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Without a second address, Slurm's name lookups find none.
mkdir -p "$folder/state" "$folder/spool"
export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
NodeName=node NodeAddr=127.0.0.1 CPUs=4 State=UNKNOWN
PartitionName=main Nodes=node Default=YES State=UP
CONF
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
slurmd -D -N node >"$folder/slurmd.log" 2>&1 &
timeout 60 sh -c 'until sinfo --noheader --format=%T | grep -qx idle; do sleep 0.2; done'

# As a pre-emption does: warn the first job once it has trained a little. Slurm then holds it back for two minutes.
(
    until compgen -G "$PREEMPT_AFTER" >/dev/null; do sleep 0.01; done
    job=$(squeue --noheader --array --format=%i | grep '_0$')
    scancel --signal=USR2 "$job"
    until squeue --noheader --jobs="$job" --format=%r | grep -q BeginTime; do sleep 0.2; done
    scontrol update JobId="$job" StartTime=now
) >"$folder/preempt.log" 2>&1 &

"$@"
