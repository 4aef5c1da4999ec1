// Every code, with its remedy and its log messages. `ncclspy explain` and docs/codes.md print this.
#include "collector/model/catalogue.h"

#include <algorithm>
#include <utility>

namespace ncclspy {
namespace {

using CatalogueEntries = std::vector<CatalogueEntry>;

CatalogueEntries DivergingCallCodes() {
  return {
      {.code = Code::kCallMismatch,
       .cause = "Ranks issued different collectives, or different arguments, at the same position.",
       .confirm = "Compare the calls and stacks at the first divergence, and look for the branch "
                  "that depends on the rank or on its data.",
       .fix = "Find what sent only these ranks down another path, often an exception or an uneven "
              "batch. Every member must issue the same calls in the same order.",
       .role = Role::kConsequence,
       .patterns = {{"Detected mismatch between collectives"},
                    {"but another rank", "Mismatched .*One rank"}}},
      {.code = Code::kSilentMismatch,
       .cause = "Differing calls were paired and completed, so the data they exchanged is wrong.",
       .confirm = "Check the loss and the tensors from the step of the first divergence onwards.",
       .fix = "Make the calls agree, and restart from a checkpoint written before them."},
      {.code = Code::kCallSkipped,
       .cause = "A rank left out a collective, so its later calls pair with the wrong ones.",
       .confirm = "Read the other ranks' stack at the skipped call for a condition, a `continue` "
                  "or a caught exception around it.",
       .fix = "Decide together: all-reduce the condition, so that all ranks skip the call or none "
              "does."},
      {.code = Code::kCallExtra,
       .cause = "A rank issued a collective that the others did not.",
       .confirm = "Read the extra call's stack for a rank test around logging, evaluation or "
                  "saving.",
       .fix = "Move the call out of the rank-only branch, or give it a group of only those ranks."},
      {.code = Code::kCallsShifted,
       .cause =
           "The job still runs, but equal-looking calls from different lines are being paired.",
       .confirm = "Compare the ranks' call sites at one position: one rank is a call ahead.",
       .fix = "Find the skipped or extra call where the shift began, and distrust results since."},
      {.code = Code::kGroupNotEnded,
       .cause = "A rank called ncclGroupStart without ncclGroupEnd, so NCCL launched none of its "
                "later calls.",
       .confirm = "Look for a return, a `continue` or an exception between the two.",
       .fix = "End the group on every path, for example with a scope guard."},
      {.code = Code::kCallCaptured,
       .cause = "A rank recorded a call into a CUDA graph while the others ran theirs.",
       .confirm =
           "Compare when each rank begins and ends its capture, and whether it launches the graph.",
       .fix = "Capture on all ranks at the same step, or launch the graph in place of the call."},
      {.code = Code::kP2pMismatch,
       .cause = "A send and the receive that it pairs with differ in size or type.",
       .confirm = "Compare the two calls. Sends and receives pair in order for each pair of ranks.",
       .fix = "Size the receiver's buffer as the sender's; send the shape first if it varies."},
      {.code = Code::kP2pNoPartner,
       .cause = "A send has no receive, or a receive has no send.",
       .confirm = "Compare the pair's counts, and check whether the peer number is global or "
                  "within the group.",
       .fix = "Give each send one receive on its peer; check the first and last pipeline stages."},
      {.code = Code::kP2pWrongPeer,
       .cause = "A rank sent to or received from a peer that it had never used, in place of its "
                "usual one.",
       .confirm = "Print the peer number at that line, and check whether it is global or within "
                  "the group.",
       .fix = "Compute the peer the same way on both ends of every transfer."},
      {.code = Code::kDtypeDiffers,
       .cause = "Paired calls move the same number of bytes as different types.",
       .confirm = "Print the tensor's dtype on each side, and check where autocast is on.",
       .fix = "Cast to one type before the call, unless the bytes are reinterpreted on purpose."},
      {.code = Code::kDeadlock,
       .cause = "Ranks wait for each other in a cycle.",
       .confirm = "Follow the waits in the report: each rank holds back the call the next needs.",
       .fix = "Make every rank issue the calls of the cycle, and in the same order."},
      {.code = Code::kOrderHazard,
       .cause = "Ranks use communicators in different orders, which can deadlock on another run.",
       .confirm = "Compare the order of the calls, and the threads and streams that issue them.",
       .fix = "Issue the calls in one order, from one thread, on every rank."},
  };
}

CatalogueEntries AbsentRankCodes() {
  return {
      {.code = Code::kRankMissing,
       .cause = "A rank has not issued a call that others wait for: it is stuck or still busy.",
       .confirm = "While it hangs, run `ncclspy-collect --node` on its host to see where it is.",
       .fix = "Find what holds that rank: data loading, a checkpoint, a lock. Raise the timeout "
              "only if the work is meant to take that long.",
       .role = Role::kConsequence,
       .patterns =
           {{"failed to pass monitoredBarrier",
             R"(\[Rank (?P<self>\d+)\]: Ranks? (?P<absent>[\d, ]+) failed to pass)"},
            {"is setting up NCCL communicator",
             R"(\[(?P<self>\d+)\] is setting up NCCL communicator and retrieving ncclUniqueId from \[(?P<absent>\d+)\].* by key '\d+'.*(wait timeout|Socket Timeout))"},
            {"but didn't join collective",
             R"(\[(?P<absent>[\d, ]+)\] finished collective #\d+, but didn't join)"}}},
      {.code = Code::kStoreWait,
       .cause = "Ranks wait for a key in PyTorch's store that no rank has set. A group's first "
                "collective waits so for the group's lowest rank.",
       .confirm = "Find the line that sets that key, or that makes the group's first call.",
       .fix = "Make the rank that sets the key get there, and spell the key alike on all ranks."},
      {.code = Code::kUnrecordedWait,
       .cause = "Ranks wait in something that is not recorded, such as MPI, a custom kernel or a "
                "lock, and another rank is elsewhere.",
       .confirm = "Run `ncclspy-collect --node` again: the stacks should not have changed.",
       .fix = "Find why that rank has not reached the same wait, or still holds the lock."},
      {.code = Code::kRankExitedEarly,
       .cause = "A rank finished cleanly while others still had collectives to run with it.",
       .confirm = "Compare the number of batches, and any early-stopping test, across ranks.",
       .fix = "Give all ranks the same number of steps (drop_last, or DDP's join), and agree on "
              "when to stop."},
      {.code = Code::kRankInTeardown,
       .cause = "A rank is destroying its communicator while others still use it.",
       .confirm = "Look in its log for an exception that reached a `finally` or an exit handler.",
       .fix = "Fix what ended that rank's loop early, and print exceptions before cleaning up."},
      {.code = Code::kTeardownIncomplete,
       .cause = "Ranks wait in ncclCommDestroy for a rank on their host that has not called it.",
       .confirm = "See what that rank is doing. It may be saving, or have left by another path.",
       .fix = "Destroy communicators on all ranks, in one order, and before any long work of one "
              "rank's own."},
      {.code = Code::kRankCrashed,
       .cause = "A rank that was not waiting failed or was killed, and the others followed.",
       .confirm = "Read the end of that rank's own log, and `dmesg -T` on its host.",
       .fix = "Fix that rank's failure; the other ranks' errors are its consequences.",
       .role = Role::kDeath,
       .patterns = {{"Fatal Python error: ",
                     "Fatal Python error: (Segmentation fault|Illegal instruction|Floating.point "
                     "exception)"},
                    {"Caught signal", R"(Caught signal (4|8|11) \()"},
                    {"is detected by the operating system",
                     "FatalError: `(Segmentation|Illegal|Erroneous|Access to)"}}},
      {.code = Code::kJobFailed,
       .cause = "All ranks failed together, so the cause is one that they share.",
       .confirm = "Read the first error in any rank's log.",
       .fix = "Fix that error: look at the code, input and configuration, not at one rank."},
      {.code = Code::kJobKilled,
       .cause = "The job was stopped from outside: a time limit, a preemption or an interrupt.",
       .confirm = "Ask the scheduler: `sacct -j JOB -o State,Elapsed,Timelimit`, or `kubectl "
                  "describe pod`.",
       .fix =
           "Resume from a checkpoint, with a higher limit if it reached one. No rank is at fault.",
       .role = Role::kDeath,
       .weight = Weight::kVague,
       .patterns = {{"DUE TO TASK FAILURE", "", Role::kNote},
                    {"CANCELLED AT", R"(\*\*\* (JOB|STEP) \S+ ON \S+ CANCELLED AT)"},
                    {"srun: forcing job termination"},
                    {"srun: sending Ctrl-C"},
                    {"death signal, shutting down workers"},
                    {"SignalException", R"(SignalException: Process \d+ got signal)"},
                    {"KeyboardInterrupt", R"(KeyboardInterrupt\s*$|Detected KeyboardInterrupt)"},
                    {"PBS: job killed", "killed: p?v?mem", Role::kNote},
                    {"PBS: job killed"},
                    {": job killed", "TERM_(MEMLIMIT|SWAP)", Role::kNote},
                    {": job killed", R"(TERM_\w+: job killed)"},
                    {"time limit for job execution has been reached"},
                    {"`Termination signal` is detected"},
                    {"SIGTERM received",
                     "SIGTERM received (at time|by PID)|SIGTERM received\\. signum"},
                    {"Received SIGTERM", "Received SIGTERM(: 15|, exiting)"},
                    {"Main process received SIG"},
                    {"SIGTERMException"},
                    {"SIGTERM caught at"},
                    {"after receiving SIGTERM"},
                    {"process killed (SIGTERM)"}}},
      {.code = Code::kStraggler,
       .cause = "One rank keeps arriving last, and the others wait for it.",
       .confirm = "Compare its data loading, its CPU share and `nvidia-smi -q -d PERFORMANCE` with "
                  "another rank's.",
       .fix = "Balance the work. If the delay follows the host and not the rank, replace the host.",
       .severity = Severity::kWarning},
      {.code = Code::kSlowStage,
       .cause = "One pipeline stage has more work than the others, often the last, which also "
                "computes the loss.",
       .confirm = "Run on other hosts. If the delay stays with the stage, no GPU is at fault.",
       .fix = "Move layers from that stage to the others.",
       .severity = Severity::kWarning},
      {.code = Code::kUnevenWork,
       .cause = "A different rank has the most work in each step, and all wait for it. No rank is "
                "at fault.",
       .confirm = "Log each rank's tokens and loading time per step, and look for Python's garbage "
                  "collection.",
       .fix =
           "Give the ranks batches of equal cost, by packing or sorting sequences by length, and "
           "collect garbage on all ranks in the same step.",
       .severity = Severity::kWarning},
      {.code = Code::kSlowLink,
       .cause = "Collectives take long although no rank is late to them.",
       .confirm = "Run nccl-tests on the same hosts, and compare their ports' rates and error "
                  "counters.",
       .fix = "Repair or avoid the slow adapter, cable or switch, or what else loads it.",
       .severity = Severity::kWarning},
      {.code = Code::kOperationStalled,
       .cause = "Every member issued the operation, no difference is known, and it did not finish.",
       .confirm = "Rerun with NCCLSPY_TRANSPORT=1 to see the link or the GPU. Check `dmesg -T` for "
                  "Xid and link errors, and run nccl-tests on the same hosts.",
       .fix = "Check PCI ACS (does NCCL_P2P_DISABLE=1 help?), the RoCE GID index "
              "(NCCL_IB_GID_INDEX), and that all hosts run one recent NCCL version."},
      {.code = Code::kStreamStuck,
       .cause = "A rank issued the call, but earlier work on its GPU stream never finished.",
       .confirm = "Check `nvidia-smi` and `dmesg -T` on its host; rerun with "
                  "CUDA_LAUNCH_BLOCKING=1 to stop at the kernel.",
       .fix = "Fix the kernel or the event wait before the call, or replace the GPU."},
      {.code = Code::kLinkStuck,
       .cause =
           "One rank had data ready and its peer had room for it, and the data did not arrive.",
       .confirm = "On the two hosts, look at `ibstat`, `ethtool -S` and `dmesg -T`, and run "
                  "`ib_write_bw` or nccl-tests between them.",
       .fix = "Restart without the suspect hosts, and have their adapters, cables and the switches "
              "between them checked."},
      {.code = Code::kKernelStuck,
       .cause = "NCCL's kernel on a rank has its input and room for its output, and has stopped.",
       .confirm =
           "Run `nvidia-smi -q` and `dmesg -T | grep Xid` on its host, and `dcgmi diag -r 2` "
           "once the job has ended.",
       .fix = "Restart without that host, and have its GPU reset and tested."},
      {.code = Code::kWaitingOnUnseen,
       .cause = "The ranks that were seen wait for ranks of which nothing is known.",
       .confirm = "The report's gaps list the ranks that were not seen.",
       .fix = "Collect from every node and pass all the snapshots, dumps or logs together."},
      {.code = Code::kNoEvidence,
       .cause = "The input holds no calls and no error that explain what happened.",
       .confirm = "Check that it covers every rank, and standard error as well as standard output.",
       .fix = "Record the next run: `ncclspy run -- COMMAND`."},
  };
}

CatalogueEntries SetUpCodes() {
  return {
      {.code = Code::kInitIncomplete,
       .cause = "Some ranks began to create a communicator, and its creation did not finish.",
       .confirm = "Check that every rank started and reached the same init or new_group call.",
       .fix = "Start all ranks and create groups in one order on each. If all did, check "
              "NCCL_SOCKET_IFNAME and the firewall.",
       .role = Role::kInit,
       .weight = Weight::kVague},
      {.code = Code::kRendezvousIncomplete,
       .cause = "Ranks wait in or after init_process_group for a rank that has not got there.",
       .confirm = "While it hangs, run `ncclspy-collect --node` on that rank's host to see where "
                  "it is.",
       .fix = "Find what holds that rank before init_process_group, such as a download, or why it "
              "never started."},
      {.code = Code::kSplitSkipped,
       .cause =
           "A rank went on without calling ncclCommSplit, which needs every member of the parent.",
       .confirm = "Look for a rank test around the split, or around new_group or split_group.",
       .fix = "Call the split on every rank. One that joins no child passes NCCL_SPLIT_NOCOLOR."},
      {.code = Code::kShrinkMismatch,
       .cause = "Ranks called ncclCommShrink with different lists of ranks to exclude.",
       .confirm = "Print the list on each rank. Each may have noticed other failures.",
       .fix = "Agree on the list first, through a store or a coordinator, and pass it on all "
              "survivors."},
      {.code = Code::kStaleUniqueId,
       .cause = "After a restart, some ranks read the earlier attempt's NCCL unique id before the "
                "new one replaced it.",
       .confirm = "Check that the store that passes the id outlives a restart, as torchrun's does.",
       .fix = "Give each attempt its own store. With torchrun, use --rdzv-backend=c10d and set "
              "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1.",
       .role = Role::kInit},
      {.code = Code::kWorldSizeMismatch,
       .cause = "Ranks disagree on the size of the job, or it is not the number of ranks started.",
       .confirm = "Print RANK and WORLD_SIZE in every process.",
       .fix = "Set WORLD_SIZE to nodes times processes per node, the same everywhere.",
       .role = Role::kInit,
       .patterns = {{"world_size mismatch"},
                    {"world size mismatch"},
                    {"mismatch in rank count from procs"},
                    {"mismatch in info from procs"},
                    {"Invalid rank requested", R"(Invalid rank requested : -?\d+/\d+)"},
                    {"in Lightning, but the number of tasks"},
                    {"is not divisible by", R"(world.size \(?\d+\)? is not divisible by)"}}},
      {.code = Code::kDuplicateRank,
       .cause = "Two processes claim the same rank.",
       .confirm = "Print RANK and the host in every process; look for survivors of an earlier job.",
       .fix = "Give each node its own --node-rank, and pass RANK, not LOCAL_RANK, to init.",
       .role = Role::kInit,
       .patterns = {{"has already checked in", R"(rank \d+ of \d+ ranks has already)"}}},
      {.code = Code::kDuplicateGpu,
       .cause = "Two ranks of one communicator use the same GPU.",
       .confirm = "Print torch.cuda.current_device() and CUDA_VISIBLE_DEVICES in every rank.",
       .fix = "Pass each rank's own GPU to init_process_group as device_id (PyTorch 2.16 ignores "
              "set_device), and start no more ranks on a node than it has GPUs.",
       .role = Role::kInit,
       .patterns = {{"Duplicate GPU detected"},
                    {"Multiple Ranks are using the same GPU"},
                    {"Multiple ranks detected using the same GPU"}}},
      {.code = Code::kNcclVersionMismatch,
       .cause = "Ranks, or a framework and its library, use different NCCL versions.",
       .confirm = "Compare the version that each host prints with NCCL_DEBUG=VERSION.",
       .fix = "Use one image on all nodes, and keep other copies of libnccl off LD_LIBRARY_PATH.",
       .role = Role::kEnvironment,
       .patterns = {{"Mismatched NCCL version detected"},
                    {"NCCL version mismatch with remote peer"},
                    {"NCCL library is too old"},
                    {"NCCL library is not backwards compatible"},
                    {"Incompatible NCCL version"},
                    {"NCCL function not found"},
                    {"undefined symbol: nccl", "NCCL INFO", Role::kNote},
                    {"undefined symbol: nccl"}}},
      {.code = Code::kSettingsDiffer,
       .cause = "NCCL variables that must agree differ between ranks.",
       .confirm = "Compare `env | grep ^NCCL_` and /etc/nccl.conf across hosts.",
       .fix = "Set them once, in the job script, and export them to every node.",
       .severity = Severity::kWarning},
      {.code = Code::kNcclError,
       .cause = "NCCL refused a call or reported an error of its own.",
       .confirm = "Rerun with NCCL_DEBUG=WARN and read the first warning.",
       .fix = "Fix the first error; later ones on any rank usually follow from it.",
       .role = Role::kException,
       .weight = Weight::kVague,
       .patterns = {{"NCCL error", R"(NCCL error.*(internal error|invalid (usage|argument)))"},
                    {"Test NCCL failure", "internal error|invalid (usage|argument)"}}},
  };
}

CatalogueEntries RendezvousCodes() {
  return {
      {.code = Code::kTimeoutRendezvous,
       .cause = "Not all ranks reached the rendezvous before its timeout.",
       .confirm = "Check that every rank started, then run `nc -zv $MASTER_ADDR $MASTER_PORT` from "
                  "each node.",
       .fix = "Give all ranks the same MASTER_ADDR, port and WORLD_SIZE, and open the port between "
              "nodes (a security group open to itself; NetworkPolicy).",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns =
           {{"waiting for clients", R"(Timed out after \d+ seconds waiting for clients)"},
            {"Timed out initializing process group"},
            {"The client socket has timed out after"},
            {"connect() timed out"},
            {"Timeout waiting for",
             R"(Timeout waiting for (\w+ ){0,3}(peer|rank|worker|node|master|rendezvous|store|key))"}}},
      {.code = Code::kConnRefused,
       .cause =
           "Nothing listens at the address: rank 0 is not up, has died, or is on another host.",
       .confirm = "Read rank 0's log, and run `ss -ltn` on the host that MASTER_ADDR names.",
       .fix = "Point MASTER_ADDR at rank 0's host, not at localhost (on Kubernetes, through a "
              "headless service).",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns = {{"Connection refused", "(c10d|NCCL).*(will retry|retrying)", Role::kNote},
                    {"Connection refused",
                     "c10d|TCPStore|client socket|DistNetworkError|gloo|NCCL WARN|RuntimeError: "
                     "Connection refused"}}},
      {.code = Code::kPortConflict,
       .cause = "The rendezvous port, often 29500, is taken.",
       .confirm = "`ss -ltnp | grep PORT` names the process that holds it.",
       .fix = "Stop the earlier job, or choose another port: MASTER_PORT, --master-port, or "
              "`torchrun --standalone`.",
       .role = Role::kInit,
       // Every torchrun agent on the rendezvous host tries to bind, and the losers only warn.
       .patterns = {{"Address already in use", R"(\[c10d\])", Role::kNote},
                    {"Address already in use",
                     "server socket|DistNetworkError|RuntimeError|NCCL WARN|Call to bind"}}},
      {.code = Code::kConnectFail,
       .cause = "NCCL could not connect to a peer: the path is blocked or the interface is wrong.",
       .confirm = "From the host that complains, ping the address in the message and see which "
                  "interface owns it.",
       .fix = "Set NCCL_SOCKET_IFNAME to an interface that all nodes share, and allow all TCP "
              "ports between them (security group, NetworkPolicy).",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       .patterns = {{"Connect to", R"(connect to \S+<\d+> returned.*retrying)", Role::kNote},
                    {"Connect to", R"(connect to \S+<\d+> (failed|returned))"},
                    {"socketStartConnect: exceeded"},
                    {"socketPollConnect: Connect"},
                    {"socketPollConnect: exceeded"},
                    {"socketPollConnect poll()"}}},
      {.code = Code::kNetUnreachable,
       .cause = "There is no route to the master or to a peer.",
       .confirm =
           "Run `getent hosts $MASTER_ADDR` and `ip route get ADDRESS` on the host that complains.",
       .fix = "Use an address on a network that all nodes share; check DNS, routes and security "
              "groups.",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns =
           {{"Network is unreachable",
             "c10d|client socket|NCCL WARN|gloo|Connect to|DistNetworkError|RuntimeError"},
            {"No route to host",
             "c10d|client socket|NCCL WARN|gloo|Connect to|DistNetworkError|RuntimeError"}}},
      {.code = Code::kStoreErr,
       .cause =
           "A wait on PyTorch's key-value store timed out: a rank is late, or the network lost it.",
       .confirm =
           "See what the awaited rank, usually rank 0, last logged; then test the store's port.",
       .fix = "Move long rank-0 work before init_process_group or raise its timeout. If all ranks "
              "were there, check the network.",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns = {{"DistStoreError", R"(DistStoreError: \S)"},
                    {"Error in Store", R"(Error in Store\b)"},
                    {"wait timeout after", R"(wait timeout after \d+ms, keys)"},
                    {"Socket Timeout", "(Error|got error): Socket Timeout"}}},
      {.code = Code::kRdzvConnErr,
       .cause = "torchrun's agent could not reach the rendezvous, or lost it when its host left.",
       .confirm =
           "Read the log of the --rdzv-endpoint host, and test its name and port from this one.",
       .fix = "Use an endpoint that all nodes resolve and reach, and that its own host knows as "
              "itself.",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns = {{"RendezvousConnectionError", "failed to shutdown", Role::kNote},
                    {"RendezvousConnectionError", "keep-alive heartbeat", Role::kConsequence},
                    {"RendezvousConnectionError", R"(RendezvousConnectionError(:|\s*$))"}}},
      {.code = Code::kRdzvTimeout,
       .cause = "Fewer nodes than --nnodes joined torchrun's rendezvous in time.",
       .confirm = "Count the nodes that started, and compare their --rdzv-id and --rdzv-endpoint.",
       .fix = "Start all nodes with the same id and a reachable endpoint; for slow starts add "
              "--rdzv-conf join_timeout=1800.",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns = {{"RendezvousTimeout", "keep-alive heartbeat", Role::kNote},
                    {"RendezvousTimeout", R"(RendezvousTimeout(Error|Exception)?(:|\s*$))"}}},
      {.code = Code::kDnsFail,
       .cause = "The master's host name does not resolve.",
       .confirm = "Run `getent hosts $MASTER_ADDR` on the host that complains.",
       .fix = "Correct the name or use an IP address. On Kubernetes, add a headless service and "
              "check CoreDNS.",
       .role = Role::kInit,
       .weight = Weight::kSecondary,
       .patterns = {{"Name or service not known",
                     "gai error|gaierror|c10d|gloo|NCCL|(Value|Runtime)Error"},
                    {"Temporary failure in name resolution",
                     "gai error|gaierror|c10d|gloo|NCCL|(Value|Runtime)Error"},
                    {"getaddrinfo failed"}}},
  };
}

CatalogueEntries RunningCodes() {
  return {
      {.code = Code::kWatchdogTimeout,
       .cause = "A collective did not finish in time. The rank that says so is usually a victim.",
       .confirm = "Compare SeqNum, OpType and sizes across all ranks, and see which rank has no "
                  "such line.",
       .fix = "Find the rank that diverged or was slow. A longer init_process_group(timeout=) "
              "helps only a slow one.",
       .role = Role::kConsequence,
       .patterns = {{"caught collective operation timeout"},
                    {"Timeout at NCCL work"},
                    {"dump signal due to a collective timeout"},
                    {"Operation timed out after", R"(\[TC\].*Operation timed out after)"},
                    {"watchdog detected operation timeout"},
                    {"collective operation timed out"},
                    {"NCCL operation timed out"},
                    {": Test timeout ("},
                    {"Watchdog timeout",
                     "(NCCL|rank).*Watchdog timeout|Watchdog timeout[^(]*(NCCL|rank)"}}},
      {.code = Code::kWatchdogStuck,
       .cause = "PyTorch's watchdog thread itself hung, in a CUDA call or waiting for the GIL.",
       .confirm = "Take `py-spy dump --native` of the rank while it hangs.",
       .fix = "Find the call that blocks CUDA or holds the GIL. Raise "
              "TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC only if it is meant to.",
       .role = Role::kConsequence,
       .patterns = {{"watchdog got stuck for"}, {"Heartbeat monitor timed out"}}},
      {.code = Code::kGlooTimeout,
       .cause = "A Gloo operation, such as a monitored barrier, waited in vain for a peer.",
       .confirm = "See which rank has no such message, and what it last logged.",
       .fix = "Find what holds that rank. A recorded run names it, and shows where it is.",
       .role = Role::kConsequence,
       .patterns = {{"Timed out waiting", R"(Timed out waiting \d+ms for (send|recv))"},
                    {"monitoredBarrier",
                     "(failed to pass|timed out in|successfully reached) monitoredBarrier"}}},
      {.code = Code::kEngineTimeout,
       .cause = "An inference engine's step did not finish in time, so it gave up on its workers.",
       .confirm = "Look above it for one worker's error, and compare the workers' stacks in "
                  "SGLang's py-spy dump.",
       .fix = "Find the worker that is elsewhere. A recording shows it only with "
              "--disable-custom-all-reduce.",
       .role = Role::kConsequence,
       .patterns = {{"RPC call to", R"(RPC call to \w+ timed out)"},
                    {"Engine iteration timed out"},
                    {"No heartbeat received from MQLLMEngine"},
                    {"timeout (self.watchdog_timeout", "soft=True", Role::kNote},
                    {"timeout (self.watchdog_timeout"}}},
      {.code = Code::kXlaTimeout,
       .cause = "A device or a process did not reach XLA's rendezvous, or JAX's barrier, in time.",
       .confirm = "Look above it for an error on one device, such as running out of memory.",
       .fix = "Fix what holds that device or process, and run the same computations in the same "
              "order in every process.",
       .role = Role::kConsequence,
       .patterns = {{"Termination timeout for"},
                    {"Barrier timed out.", "Barrier timed out. (Barrier_)?id:"}}},
      {.code = Code::kDeepEpTimeout,
       .cause = "DeepEP's dispatch or combine waited in vain for another rank. The rank that says "
                "so is usually a victim.",
       .confirm = "See which rank has no such line, and what it last logged.",
       .fix = "Find what holds that rank. If all were there, run DeepEP's own tests on the same "
              "hosts to check NVSHMEM and the network.",
       .role = Role::kConsequence,
       .patterns = {{"DeepEP timeout"},
                    {"DeepEP error", "DeepEP error: .*timeout"},
                    {"timeout, ", "DeepEP .*timeout"},
                    {"DeepEP dispatch", "timeout"},
                    {"Dispatch CPU wait exception"}}},
      {.code = Code::kStallWarning,
       .cause = "vLLM, SGLang, XLA or Horovod has long been waiting for some of its workers.",
       .confirm = "See whether the warning repeats, and whether any progress follows it.",
       .fix = "While it hangs, compare the workers with `py-spy dump`. During start-up, one may "
              "only be compiling or loading.",
       .role = Role::kConsequence,
       .patterns = {{"No available shared memory broadcast block found"},
                    {"No available block found in"},
                    {"get a response from detokenizer"},
                    {"and may be stuck", "thread has been waiting"},
                    {"are waiting for remainder of ranks"}}},
      {.code = Code::kRasReport,
       .cause = "NCCL's RAS compared the ranks of each communicator, at one moment.",
       .confirm = "Run `ncclras` again: in a job that moves, the counts change.",
       .fix = "Append a second sample, taken a few seconds later, and pass both. If the counts are "
              "the same, the rank that is behind holds the others up.",
       .role = Role::kConsequence},
      {.code = Code::kWrongResults,
       .cause = "nccl-tests found wrong values in a collective's result.",
       .confirm = "See in the #wrong column which sizes fail, and rerun on fewer hosts and GPUs.",
       .fix = "Narrow it to a host or a path with NCCL_P2P_DISABLE=1, NCCL_NVLS_ENABLE=0 or "
              "NCCL_NET_GDR_LEVEL=0. Do not train there until it passes.",
       .role = Role::kEnvironment,
       .patterns = {{"Out of bounds values", R"(Out of bounds values : [1-9])"}}},
      {.code = Code::kPeerLost,
       .cause = "A connection closed because the process at its other end had gone.",
       .confirm = "Read the log and `dmesg -T` of the host that the message names.",
       .fix = "Find why that peer ended; this rank only noticed.",
       .role = Role::kConsequence,
       .patterns = {{"Connection closed by remote peer", "NCCL INFO", Role::kNote},
                    {"Connection closed by remote peer"},
                    {"remote process exited or there was a network error"},
                    {"Connection closed by peer", "gloo"},
                    {"Horovod has been shut down"},
                    {"(stopped sending heartbeats)"},
                    {"Terminating process because", "JAX distributed|heartbeat"},
                    {"Connection was likely closed", R"(\[c10d\]|should dump)", Role::kNote},
                    {"Connection was likely closed"},
                    {"Connection reset by peer",
                     "gloo|NCCL WARN|Dist(Network|Backend|Store)Error|RuntimeError"},
                    {"Broken pipe", "gloo|NCCL WARN|Dist(Network|Backend|Store)Error"}}},
      {.code = Code::kNcclCommAbort,
       .cause = "A communicator was aborted, after a timeout or an error.",
       .confirm = "Look above it, on every rank, for the first timeout or error.",
       .fix = "Fix that earlier failure: a diverging rank, a straggler or a hardware fault.",
       .role = Role::kConsequence,
       .patterns = {{"NCCL communicator was aborted"},
                    {"Call to ncclCommAbort"},
                    {"Aborting process on rank"},
                    {"NCCL operation failed", "Error: NCCL operation failed"},
                    {"`Process abort signal` is detected"},
                    {"we are taking the entire process down"}}},
      {.code = Code::kPythonException,
       .cause =
           "Python code raised an exception. If only some ranks did, the others wait for them.",
       .confirm = "Read the traceback at the cited line.",
       .fix = "Fix the exception. If you catch it, make all ranks agree on what happens next.",
       .role = Role::kException},
      {.code = Code::kDdpUnusedParameters,
       .cause = "DDP could not reduce a step's gradients, as these parameters got none on a rank.",
       .confirm = "Rerun with TORCH_DISTRIBUTED_DEBUG=INFO, which lists them by name.",
       .fix = "Use every parameter in the loss on every rank, or give DDP "
              "find_unused_parameters=True.",
       .severity = Severity::kWarning,
       .patterns = {{"which did not receive grad for rank"}}},
      {.code = Code::kSystemError,
       .cause = "A system call, a GPU or a network card failed inside NCCL.",
       .confirm = "Read the NCCL WARN before it (rerun with NCCL_DEBUG=WARN), and look for Xid in "
                  "`dmesg -T`.",
       .fix = "Fix what that warning names. If the same host fails again, reboot or replace it.",
       .role = Role::kEnvironment,
       .weight = Weight::kVague,
       .patterns = {{"unhandled system error"}, {"ncclSystemError: System call"}}},
      {.code = Code::kNcclWarning,
       .cause = "NCCL printed a warning that no other code covers. Healthy jobs print some.",
       .confirm =
           "See whether it came just before the failure, and whether a healthy run has it too.",
       .fix = "If it did, start from the file and line of NCCL's source that it names.",
       .severity = Severity::kInfo},
      {.code = Code::kMessageTruncated,
       .cause = "A peer sent more than this rank expected: their sizes or NCCL settings differ.",
       .confirm = "Rerun with TORCH_DISTRIBUTED_DEBUG=DETAIL, and compare NCCL_ALGO and NCCL_PROTO "
                  "across hosts.",
       .fix = "Make the ranks' tensor sizes, NCCL settings and versions agree.",
       .role = Role::kEnvironment,
       .patterns = {{"message truncated", R"(message truncated : receiv(ed|ing) \d)"},
                    {"collective mismatch error", "NET/IB"}}},
      {.code = Code::kLauncherReport,
       .cause = "The launcher reports the first process that it saw end. That is usually a rank "
                "that timed out waiting for another.",
       .confirm = "Look above the launcher's summary for that rank's own timeout or error.",
       .fix =
           "Go by the ranks' own messages. If the log has none, collect their standard error too.",
       .role = Role::kConsequence,
       .severity = Severity::kInfo,
       .patterns = {{"srun: Terminating", "Terminating (StepId|job step)"},
                    {"srun: First task exited"},
                    {"Exited with exit code", R"(^Exited with exit code \d+\.)"},
                    {"EngineDeadError", "EngineDeadError: "},
                    {"Engine core initialization failed"},
                    {"WorkerProc initialization failed"},
                    {"It usually means", "sigquit.*child failed"},
                    {"scheduler is dead"},
                    {"ActorDiedError", "ActorDiedError: "},
                    {"RayActorError", "RayActorError: "},
                    {"DUE TO TASK FAILURE"}}},
      {.code = Code::kJobProgress,
       .cause = "The program reported training steps after its ranks had connected.",
       .confirm = "See whether the log still grows.",
       .fix = "Nothing to fix. A hang leaves no trace in a log until its timeout.",
       .role = Role::kProgress,
       .severity = Severity::kInfo},
      {.code = Code::kJobFinished,
       .cause = "The program or its launcher reported the end of the run.",
       .confirm = "Check the job's exit status.",
       .fix = "Nothing to fix.",
       .role = Role::kProgress,
       .severity = Severity::kInfo,
       .patterns = {{"`Trainer.fit` stopped"},
                    {"worker group successfully finished"},
                    {"train_runtime"},
                    {"[after training is done]"}}},
      {.code = Code::kNodeFailure,
       .cause = "The scheduler lost one of the job's nodes.",
       .confirm = "`sinfo -R` gives the reason; `sacct -j JOB` shows NODE_FAIL.",
       .fix = "Resubmit with --exclude for that node, and report it.",
       .role = Role::kEnvironment,
       .patterns = {{"DUE TO NODE FAILURE"},
                    {"Node failure on", "srun: error"},
                    {"has lost communication with a remote daemon"}}},
  };
}

CatalogueEntries GpuCodes() {
  return {
      {.code = Code::kGpuEcc,
       .cause = "GPU memory or an NVLink had an error that could not be corrected.",
       .confirm =
           "Run `nvidia-smi -q -d ECC,ROW_REMAPPER` on that host, and look for Xid in `dmesg -T`.",
       .fix = "Drain the host and reset or replace the GPU, then resume from a checkpoint.",
       .role = Role::kDeath,
       .patterns = {{"uncorrectable ECC error encountered"},
                    {"uncorrectable NVLink error detected"}}},
      {.code = Code::kGpuXid,
       .cause =
           "The driver reported a GPU fault. Xid 13, 31 and 43 usually come from the program; "
           "48, 74, 79, 94 and 95 from hardware; 62, 64, 109, 119, 120 and others need a reset.",
       .confirm = "Run `dmesg -T | grep Xid` on that host, and look the number up in NVIDIA's Xid "
                  "catalogue.",
       .fix = "For a hardware Xid, drain the host and reset or replace the GPU; otherwise debug "
              "the kernel.",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       // 45 is the clean-up after a kill; the others need no action. See also xid.cc.
       .patterns = {{"NVRM: Xid", R"(Xid \([^)]*\): (45|63|92|106|107),)", Role::kNote},
                    {"NVRM: Xid", R"(Xid \([^)]*\): \d)"},
                    {"GPU has fallen off the bus"}}},
      {.code = Code::kNvswitchXid,
       .cause =
           "The NVSwitch driver reported an error on an NVLink. Only a fatal one stops traffic.",
       .confirm = "Run `dmesg -T | grep SXid` on that host, and look the number up in NVIDIA's "
                  "Fabric Manager guide.",
       .fix = "After a fatal one, drain the host and have its GPUs and NVSwitches reset.",
       .severity = Severity::kWarning},
      {.code = Code::kGpuLost,
       .cause = "NVML cannot reach one of the job's GPUs, as when it has fallen off the bus.",
       .confirm = "Run `nvidia-smi` on that host, and look for Xid 79 in `dmesg -T`.",
       .fix = "Drain and reboot the host. If it recurs, have the GPU's power, cooling and seating "
              "checked.",
       .severity = Severity::kWarning},
      {.code = Code::kGpuNeedsReset,
       .cause = "NVML says that one of the job's GPUs needs a reset, or its host a reboot.",
       .confirm = "Read GPU Recovery Action in `nvidia-smi -q` on that host.",
       .fix = "Drain the host, then run `nvidia-smi --gpu-reset` or reboot it.",
       .severity = Severity::kWarning},
      {.code = Code::kGpuEccHistory,
       .cause = "One of the job's GPUs has had memory errors, which may be older than the job.",
       .confirm = "Run `nvidia-smi -q -d ECC,ROW_REMAPPER` on that host, and see when `dmesg -T` "
                  "shows Xid 48, 63, 64, 94 or 95.",
       .fix = "Reset the GPU when it is free, which remaps pending rows. If remapping has failed, "
              "have it tested.",
       .severity = Severity::kWarning},
      {.code = Code::kDriverTimeout,
       .cause = "The GPUs' or the adapters' driver did not answer in time, so their state is not "
                "known.",
       .confirm = "See whether `nvidia-smi` or `ibstat` hangs on that host. Without persistence "
                  "mode, the first is merely slow.",
       .fix = "If it hangs, drain and reboot the host.",
       .severity = Severity::kWarning},
      {.code = Code::kCudaError,
       .cause =
           "A CUDA call or kernel failed. The line that reports it may come well after the fault.",
       .confirm = "Rerun with CUDA_LAUNCH_BLOCKING=1, and look for Xid in `dmesg -T`.",
       .fix = "For an assert or an illegal access, fix the kernel's inputs. If the error follows "
              "the host, check its driver and GPU.",
       .role = Role::kDeath,
       .weight = Weight::kSecondary,
       .patterns = {{"CUDA error", "CUDA error: out of memory|NCCL INFO", Role::kNote},
                    {"CUDA error", R"(CUDA error: \w|CUDA error during \w+ event query)"},
                    {"unhandled cuda error"},
                    {"Cuda failure", "NCCL INFO|driver shutting down", Role::kNote},
                    {"Cuda failure", R"(Cuda failure (\d+ )?'|Test CUDA failure)"}}},
      {.code = Code::kCudaAlignErr,
       .cause = "A kernel or a transfer used a misaligned address.",
       .confirm = "Run under compute-sanitizer, and check views that start at an odd offset.",
       .fix = "Pass aligned, contiguous buffers, and check that the driver suits the NCCL build.",
       .role = Role::kDeath,
       .patterns = {{"misaligned address", "CUDA"}, {"invalid alignment", "CUDA|NCCL"}}},
      {.code = Code::kCudaVisDev,
       .cause = "A rank asked for a GPU that the process cannot see.",
       .confirm = "Print CUDA_VISIBLE_DEVICES and torch.cuda.device_count() in the job.",
       .fix = "Correct or unset CUDA_VISIBLE_DEVICES, request enough GPUs, and select the device "
              "by LOCAL_RANK.",
       .role = Role::kEnvironment,
       .patterns = {{"invalid device ordinal"},
                    {"No CUDA GPUs are available"},
                    {"no CUDA-capable device is detected", "UserWarning|NCCL INFO|cuInit",
                     Role::kNote},
                    {"no CUDA-capable device is detected"},
                    {"is only supported with GPUs, no GPUs found"},
                    {"requires at least one CUDA device"},
                    {"CUDA_VISIBLE_DEVICES", R"(\w+Error: .*CUDA_VISIBLE_DEVICES)"}}},
      {.code = Code::kP2pFail,
       .cause = "Two GPUs cannot reach each other's memory, often because of PCI ACS or the IOMMU.",
       .confirm = "Run `nvidia-smi topo -p2p r` and `lspci -vvv | grep ACSCtl`; see whether "
                  "NCCL_P2P_DISABLE=1 helps.",
       .fix = "On bare metal, turn ACS off and the IOMMU off or to passthrough. NCCL_P2P_DISABLE=1 "
              "works around it, slowly.",
       .role = Role::kEnvironment,
       .patterns = {{"peer access is not supported", "NCCL INFO", Role::kNote},
                    {"peer access is not supported"},
                    {"failed to peer with device"},
                    {"peer mapping resources exhausted"}}},
      {.code = Code::kNvlsFail,
       .cause = "NVLink SHARP multicast could not be set up, usually a Fabric Manager or NVSwitch "
                "fault.",
       .confirm = "Check `systemctl status nvidia-fabricmanager`, and the Fabric section of "
                  "`nvidia-smi -q`.",
       .fix = "Have Fabric Manager restarted on that host. NCCL_NVLS_ENABLE=0 works around it.",
       .role = Role::kEnvironment,
       .patterns = {{"Failed to bind NVLink SHARP", "Proceeding without", Role::kNote},
                    {"Failed to bind NVLink SHARP"},
                    {"Failed to bind multicast memory"},
                    {"transport/multicast.cc", "NCCL WARN Cuda failure"},
                    {"transport/nvls.cc", "NCCL WARN Cuda failure"}}},
      {.code = Code::kMnnvlTopoFail,
       .cause = "Multi-node NVLink could not be set up, or the search of its topology failed.",
       .confirm = "Check `nvidia-imex-ctl -N`, /dev/nvidia-caps-imex-channels, `ulimit -s` and "
                  "`ulimit -l`.",
       .fix = "Repair IMEX, and use fixed limits, not unlimited: stack 8192, memlock 8388608 (a "
              "field workaround). NCCL_MNNVL_ENABLE=0 avoids it.",
       .role = Role::kEnvironment,
       .patterns = {{"is available but not", "MNNVL.* is available but not (working|supported)"},
                    {"MNNVL topology", "NCCL WARN|fail|error"}}},
  };
}

CatalogueEntries NetworkCodes() {
  return {
      {.code = Code::kIfaceNotFound,
       .cause = "No network interface matches NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME.",
       .confirm =
           "Compare the variable with `ip -br addr` inside the job's container, on every node.",
       .fix = "Name an interface that exists everywhere, or exclude the wrong ones: "
              "NCCL_SOCKET_IFNAME=^lo,docker,efa,veth,virbr.",
       .role = Role::kEnvironment,
       .patterns = {{"no socket interface found"},
                    {"no interface found", "NET/Socket"},
                    {"No usable listening interface found"},
                    {"Could not find interface"},
                    {"Unable to find address for", "gloo|ifa != nullptr"}}},
      {.code = Code::kIbCompletionError,
       .cause = "An InfiniBand or RoCE transfer failed. Status 12 means that the peer stopped "
                "answering: it died, or the link did.",
       .confirm = "Check that the peer in the message was alive, then `ibstat` and `ib_write_bw` "
                  "between the two hosts.",
       .fix = "Repair or exclude the host that recurs. On RoCE check NCCL_IB_GID_INDEX; on a "
              "congested fabric raise NCCL_IB_TIMEOUT.",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       .patterns = {{"Got completion", "NCCL INFO", Role::kNote},
                    {"Got completion", "NET/IB.*Got completion (from peer|with error)"},
                    {"Got CQE with error", "NCCL WARN"}}},
      {.code = Code::kIbPortDown,
       .cause = "An InfiniBand or RoCE port is down, or its adapter reported a fault.",
       .confirm = "Run `ibstat` on that host, and look for link messages in `dmesg -T`.",
       .fix = "Check the cable, the switch and the subnet manager; exclude the port with "
              "NCCL_IB_HCA meanwhile.",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       .patterns = {{"async event",
                     "NET/IB.*async event ?: (port error|local catastrophic|device fatal)"},
                    {"async error event",
                     "NET/IB.*event: (port error|local catastrophic|device fatal)"},
                    {"async fatal event", "NET/IB"}}},
      {.code = Code::kIbErrorsRose,
       .cause = "Error counters of an InfiniBand or RoCE port rose. Timeouts and retries also rise "
                "when the peer is at fault.",
       .confirm = "Watch the port's counters and hw_counters in /sys/class/infiniband, and compare "
                  "with other hosts.",
       .fix =
           "For link, symbol and receive errors, have the cable and the switch port checked. For "
           "timeouts alone, look at the peer too.",
       .severity = Severity::kWarning},
      {.code = Code::kIbSetupFail,
       .cause = "An InfiniBand or RoCE connection could not be set up.",
       .confirm = "Compare `ibv_devinfo` and `show_gids` on the two hosts, and try `ib_write_bw` "
                  "between them.",
       .fix = "List only connected ports in NCCL_IB_HCA, and on RoCE choose a routable "
              "NCCL_IB_GID_INDEX.",
       .role = Role::kEnvironment,
       .patterns = {{"Call to ibv_", "retrying|NCCL INFO|Cannot allocate memory", Role::kNote},
                    {"Call to ibv_", "Call to ibv_(modify_qp|create_qp|create_cq) failed"}}},
      {.code = Code::kRdmaRegFail,
       .cause = "Memory could not be registered for RDMA, usually because the locked-memory limit "
                "is low.",
       .confirm = "Run `ulimit -l` inside the job, not in a login shell.",
       .fix = "Raise it: `ulimit -l 8388608`, Docker's --ulimit memlock=-1, or Slurm's "
              "--propagate=NONE.",
       .role = Role::kEnvironment,
       .patterns = {{"Call to ibv_reg_", "NCCL INFO", Role::kNote},
                    {"Call to ibv_reg_", R"(ibv_reg_\w+ failed)"},
                    {"register memory",
                     "NET/OFI.*(Unable to|Could not|Couldn't) register memory"}}},
      {.code = Code::kEfaInitFail,
       .cause = "libfabric found no usable EFA device.",
       .confirm = "Run `fi_info -p efa` inside the job's container.",
       .fix = "Attach the EFA interfaces and pass them to the container, or use another transport "
              "with NCCL_NET=Socket.",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       .patterns = {{"fi_getinfo", R"(fi_getinfo(\(\))? (call )?failed)"},
                    {"No eligible providers were found", "NCCL INFO", Role::kNote},
                    {"No eligible providers were found"},
                    {"Couldn't find any optimal provider"}}},
      {.code = Code::kOfiError,
       .cause = "The aws-ofi-nccl plugin, or the fabric under it, reported an error.",
       .confirm = "Rerun with FI_LOG_LEVEL=warn, and run nccl-tests between the same hosts.",
       .fix = "Match the plugin, libfabric and driver versions. On EFA, the security group must "
              "allow all traffic to and from itself.",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       .patterns = {{"completed with error", "NET/OFI"},
                    {"aws-ofi-nccl initialization failed"},
                    {"NCCL_OFI_RDMA", "NCCL WARN.*(fail|error)"},
                    {"NCCL WARN NET/OFI",
                     "NET/OFI (Couldn't|Unable to) (open|post|insert|enable|retrieve)"}}},
      {.code = Code::kEfaTcpFallback,
       .cause = "The libfabric plugin uses TCP instead of EFA, so collectives are slow.",
       .confirm = "Run `fi_info -p efa` in the container, and look for \"Selected provider\" with "
                  "NCCL_DEBUG=INFO.",
       .fix = "Expose the EFA devices (on Kubernetes, the device plugin and "
              "vpc.amazonaws.com/efa), and set FI_PROVIDER=efa.",
       .severity = Severity::kWarning,
       .patterns = {{"NET/OFI Using TCP"},
                    {"NET/OFI Selected Provider is", "Provider is (tcp|sockets)"}}},
      {.code = Code::kOfiLoadFail,
       .cause = "NCCL's network plugin was not loaded. That is harmless unless the fabric needs "
                "one, as EFA does.",
       .confirm = "With NCCL_DEBUG=INFO, see which network follows \"Using network\".",
       .fix = "Install the plugin (aws-ofi-nccl for EFA) and put it on LD_LIBRARY_PATH, or unset "
              "NCCL_NET.",
       .role = Role::kEnvironment,
       .patterns = {{"libnccl-net", R"((NCCL WARN|Error:) .*libnccl-net\S*\.so)"},
                    {"libnccl-net", "NET/Plugin.*(No plugin found|cannot open|Could not find)",
                     Role::kNote},
                    {"Failed to initialize any NET plugin"},
                    {"Error: network", "Error: network .* not found"}}},
  };
}

CatalogueEntries ResourceCodes() {
  return {
      {.code = Code::kOomKill,
       .cause = "The host, the job or the pod ran out of memory, and a process was killed for it.",
       .confirm = "Check `dmesg -T | grep -i oom`, `sacct -j JOB -o MaxRSS,ReqMem` or `kubectl "
                  "describe pod`.",
       .fix = "Use less host memory (fewer loader workers, smaller batches, sharded checkpoints) "
              "or raise the limit.",
       .role = Role::kDeath,
       .patterns = {{"kill event", R"(Detected [1-9]\d* oom.kill event)"},
                    {"OOMKilled", R"(OOMKilled\W+false)", Role::kNote},
                    {"OOMKilled"},
                    {"Out Of Memory",
                     R"(tasks? [\d,-]+: Out Of Memory|Out of memory: Kill(ed)? process)"},
                    {"exceeded memory limit", "being killed"},
                    {"Exceeded job memory limit"},
                    {"PBS: job killed", "killed: p?v?mem"},
                    {"limit exceeded", "Cgroup mem(sw|ory)? limit exceeded"},
                    {"TERM_MEMLIMIT: job killed"},
                    {"TERM_SWAP: job killed"},
                    {"killed due to the node running low on memory"}}},
      {.code = Code::kCgroupOomKill,
       .cause =
           "The kernel has killed a process in the job's cgroup for lack of memory, at some time.",
       .confirm = "Read oom_kill in the cgroup's memory.events, and match the time in `dmesg -T`.",
       .fix = "Raise the memory limit, or use fewer data-loader workers.",
       .role = Role::kDeath},
      {.code = Code::kCudaOom,
       .cause = "GPU memory ran out.",
       .confirm = "Compare the message's figures with `nvidia-smi`, and look for other processes "
                  "on that GPU.",
       .fix = "Use smaller batches, activation checkpointing or sharding (FSDP, ZeRO). Do not let "
              "one rank skip the batch alone.",
       .role = Role::kException,
       .patterns = {{"CUDA out of memory"},
                    {"cudaMalloc failed"},
                    {"RESOURCE_EXHAUSTED", "Error: RESOURCE_EXHAUSTED: Out of memory"},
                    {"Out of memory error on GPU"},
                    {"out of memory",
                     R"(CUDA error: out of memory|Cuda failure (\d+ )?'out of memory)"},
                    {"Failed to CUDA", "Failed to CUDA [cm]alloc"}}},
      {.code = Code::kShmFull,
       .cause = "/dev/shm is too small for NCCL or for the data loader.",
       .confirm = "Run `df -h /dev/shm` inside the container. Docker's default is 64 MB.",
       .fix = "Enlarge it: `docker run --shm-size=10g`, or on Kubernetes a 10Gi emptyDir with "
              "medium Memory at /dev/shm.",
       .role = Role::kEnvironment,
       .patterns = {{"failed to extend /dev/shm", "retrying", Role::kNote},
                    {"failed to extend /dev/shm"},
                    {"Error while creating shared memory segment"},
                    {"insufficient shared memory (shm)"},
                    {"No space left on device", "posix_fallocate|/dev/shm|</torch_"},
                    {"Bus error",
                     R"(signal: Bus error|error: Bus error|\(Bus error|\d:? Bus error|^Bus error)"},
                    {"(SIGBUS) received"}}},
      {.code = Code::kShmStale,
       .cause = "NCCL's files in /dev/shm were removed under it, or were left by an earlier job.",
       .confirm = "List /dev/shm/nccl-*, and check RemoveIPC in /etc/systemd/logind.conf.",
       .fix = "Set RemoveIPC=no, keep clean-up scripts away from running jobs, and remove the "
              "files of dead ones.",
       .role = Role::kEnvironment,
       .patterns = {{"unlink shared memory", R"(unlink shared memory \S+ failed)"},
                    {"Error while attaching to shared memory segment"},
                    {"failed to open /dev/shm/nccl"}}},
      {.code = Code::kEnomem,
       .cause = "An allocation or a registration of host memory failed.",
       .confirm = "Check `free -h`, `ulimit -l` and `ulimit -v` inside the job.",
       .fix = "Raise the locked-memory limit, or use less host and pinned memory.",
       .role = Role::kEnvironment,
       .weight = Weight::kSecondary,
       .patterns = {{"Cannot allocate memory", "NCCL WARN|Call to |NET/OFI"},
                    {"Cannot allocate memory", R"((OS|Runtime)Error: )", Role::kException},
                    {"Failed to CUDA host alloc"},
                    {"NCCL WARN", R"(\bENOMEM\b|Failed to malloc)"},
                    {"with ENOMEM"},
                    {"error: ENOMEM"},
                    {"error ENOMEM"},
                    {"failed: ENOMEM"}}},
      {.code = Code::kNcclLoadFail,
       .cause = "The NCCL library could not be loaded.",
       .confirm =
           "Run `ldconfig -p | grep libnccl` and `pip list | grep nccl` in the job's environment.",
       .fix = "Install NCCL, or add its folder to LD_LIBRARY_PATH on every node.",
       .role = Role::kEnvironment,
       .patterns = {{"Failed to load NCCL", "plugin", Role::kNote},
                    {"Failed to load NCCL"},
                    {"libnccl.so", R"(libnccl\.so[.\d]*: cannot open shared object)"}}},
      {.code = Code::kNcclNotBuilt,
       .cause = "This build of PyTorch has no NCCL.",
       .confirm = "`torch.distributed.is_nccl_available()` returns False.",
       .fix = "Install a CUDA build of PyTorch for Linux, or use the gloo backend.",
       .role = Role::kEnvironment,
       .patterns = {{"doesn't have NCCL built in"}}},
  };
}

CatalogueEntries RecordingCodes() {
  return {
      {.code = Code::kNcclStatic,
       .cause = "NCCL is linked into the program, so the preload cannot see its calls.",
       .confirm = "`nm PROGRAM` shows ncclAllReduce as defined.",
       .fix = "Link NCCL dynamically: PyTorch from PyPI, USE_SYSTEM_NCCL=1 USE_STATIC_NCCL=0, or "
              "HOROVOD_NCCL_LINK=SHARED. Or, from NCCL 2.27 on, set NCCLSPY_TRANSPORT=1."},
      {.code = Code::kNcclNotFound,
       .cause = "The program shows no use of NCCL, as with a CPU-only PyTorch.",
       .confirm = "Run `torch.cuda.nccl.version()` in the job's Python, or `ldd PROGRAM`.",
       .fix = "Give `ncclspy doctor` the job's own Python or program."},
      {.code = Code::kNcclBypassed,
       .cause = "Some traffic does not go through NCCL and is not recorded: custom all-reduce "
                "kernels, Gloo, NVSHMEM.",
       .confirm = "Look for custom all-reduce, DeepEP or symmetric memory in the framework's "
                  "start-up log.",
       .fix = "While debugging vLLM or SGLang, pass --disable-custom-all-reduce. vLLM has three "
              "more ways around NCCL: `ncclspy doctor` names the switch for each.",
       .severity = Severity::kWarning},
      {.code = Code::kPreloadUnusable,
       .cause =
           "The preload is missing, switched off or hidden by another wrapper of dlsym, or the "
           "program is static or setuid.",
       .confirm = "Check `ncclspy lib`, NCCLSPY_DISABLE, LD_PRELOAD and `file PROGRAM`.",
       .fix =
           "Start a dynamically linked program with `ncclspy run`, or put $(ncclspy lib) first in "
           "LD_PRELOAD, and unset NCCLSPY_DISABLE."},
      {.code = Code::kSegmentDirUnusable,
       .cause = "The segment folder is a link, belongs to someone else or cannot be written, or is "
                "on a file system that can harm the job, such as NFS or btrfs.",
       .confirm = "Run `ls -ld` and `stat -f` on it.",
       .fix = "Set NCCLSPY_DIR to a folder of your own on tmpfs, ext4 or XFS, for the job and the "
              "collector alike."},
      {.code = Code::kStaleSegments,
       .cause = "Segments of finished jobs take up shared memory.",
       .confirm = "`ncclspy-collect --node --all` reports on them.",
       .fix = "Keep them with `ncclspy-collect --node --all --save FILE` if needed, then run "
              "`ncclspy clean`.",
       .severity = Severity::kWarning},
      {.code = Code::kPtraceDenied,
       .cause =
           "The current stacks of live ranks cannot be read. Recorded stacks are not affected.",
       .confirm = "Read /proc/sys/kernel/yama/ptrace_scope.",
       .fix =
           "Collect with sudo, set ptrace_scope to 0, or give the container --cap-add SYS_PTRACE.",
       .severity = Severity::kWarning},
      {.code = Code::kPySpyMissing,
       .cause = "Without py-spy, a report cannot show where a live Python rank is now.",
       .confirm = "Run `command -v py-spy`.",
       .fix = "Run `pip install py-spy`.",
       .severity = Severity::kWarning},
  };
}

CatalogueEntries AllTopics() {
  const std::pair<std::string_view, CatalogueEntries (*)()> topics[] = {
      {"Calls that diverge", DivergingCallCodes},
      {"Ranks that stop", AbsentRankCodes},
      {"Set-up and versions", SetUpCodes},
      {"Rendezvous", RendezvousCodes},
      {"While running", RunningCodes},
      {"GPUs", GpuCodes},
      {"Networks", NetworkCodes},
      {"Memory and libraries", ResourceCodes},
      {"Recording with ncclspy", RecordingCodes},
  };
  CatalogueEntries all;
  for (const auto& [topic, entries] : topics) {
    for (CatalogueEntry& entry : entries()) {
      entry.topic = topic;
      all.push_back(std::move(entry));
    }
  }
  return all;
}

}  // namespace

std::span<const CatalogueEntry> Catalogue() {
  static const CatalogueEntries entries = AllTopics();
  return entries;
}

const CatalogueEntry& EntryOf(Code code) {
  static const CatalogueEntry kNoEntry;
  const auto found = std::ranges::find(Catalogue(), code, &CatalogueEntry::code);
  return found == Catalogue().end() ? kNoEntry : *found;
}

}  // namespace ncclspy
