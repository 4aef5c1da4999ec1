// Each framework's advice follows the documentation of the functions that it names.
#include "collector/model/advice.h"

#include <algorithm>

namespace ncclspy {
namespace {

using AdviceList = std::vector<Advice>;

AdviceList ForARankThatStandsStill() {
  return {
      {"debugger",
       Advice::kStandsIn,
       "{Ranks are} at a debugger prompt, near {line}. Continue, and remove the breakpoint. "
       "torch.distributed.breakpoint() holds the other ranks while you debug one.",
       {{"/pdb.py", "interaction"},
        {"/pudb/debugger.py", "interaction"},
        {"/pydevd.py", "do_wait_suspend"}}},
      {"data_loader",
       Advice::kStandsIn,
       "{Ranks are} fetching a batch, at {line}. Look at the dataset and its storage. With "
       "workers, DataLoader(timeout=...) turns a stuck one into an error.",
       {{"/torch/utils/data/dataloader.py", "__next__"}}},
      {"compiling",
       Advice::kStandsIn,
       "{Ranks are} in torch.compile, at {line}. If the others did not have to compile, "
       "TORCH_LOGS=recompiles says why.",
       {{"/torch/_dynamo/convert_frame.py", "_compile"},
        {"/torch/_inductor/compile_fx.py", "compile_fx_inner"}}},
      {"writing",
       Advice::kStandsIn,
       "{Ranks are} writing a file, at {line}. If that is only slow, raise --stall-after and the "
       "job's timeout. Otherwise check the file system.",
       {{"/torch/serialization.py", "save"}, {"/safetensors/torch.py", "save_file"}}},
      {"stands_still", Advice::kByName,
       "Find what holds {ranks} at {line}. Raise the timeout only if that is meant to take this "
       "long."},
  };
}

constexpr std::string_view kLogAdvice =
    "Call self.log on every rank, with the same keys in the same order. To log on rank 0 alone, "
    "pass rank_zero_only=True and leave out sync_dist.{or early}";

AdviceList ForAFrameworksFunction() {
  return {
      {"stopped_alone",
       Advice::kOneSideIn,
       "{Ranks} left the training loop while {others} went on. If a callback sets "
       "should_training_stop, all-reduce its condition, so that all ranks stop together.",
       {{"/transformers/trainer.py", "_finalize_training"}},
       {{"/transformers/trainer.py", "_run_epoch"}}},
      {"epoch_ended_early",
       Advice::kOneSideIn,
       "{Ranks} went on to evaluation while {others} still trained. Give every rank as many "
       "batches, for example with limit_train_batches, and set should_stop on all or none.",
       {{"/loops/evaluation_loop.py", "run"}},
       {{"/loops/training_epoch_loop.py", "advance"}}},
      {"save_on_every_rank",
       Advice::kUserCalled,
       "Call {function} on every rank, at the same step and outside any test of the rank. It knows "
       "by itself which ranks write.{or early}",
       {{"/deepspeed/runtime/engine.py", "save_checkpoint"},
        {"/deepspeed/runtime/engine.py", "save_16bit_model"},
        {"/trainer/trainer.py", "save_checkpoint"},
        {"fabric/fabric.py", "save"},
        {"/transformers/trainer.py", "save_model"},
        {"/accelerate/accelerator.py", "save_state"},
        {"/accelerate/accelerator.py", "save_model"},
        {"/checkpoint/state_dict_saver.py", "save", "dcp.save or async_save"},
        {"/checkpoint/state_dict_saver.py", "async_save", "dcp.async_save"},
        {"/dist_checkpointing/serialization.py", "save", "dist_checkpointing.save"},
        {"/megatron/training/checkpointing.py", "save_checkpoint"}}},
      {"gather_on_every_rank",
       Advice::kUserCalled,
       "Call {function} on every rank, since it gathers the shards. Keep only the use of its "
       "result under a test of the rank.{or early}",
       {{"/distributed/tensor/_api.py", "full_tensor"},
        {"/checkpoint/state_dict.py", "get_model_state_dict"},
        {"/checkpoint/state_dict.py", "get_state_dict"},
        {"/accelerate/accelerator.py", "get_state_dict"},
        {"/fsdp/fully_sharded_data_parallel.py", "summon_full_params"},
        {"/torch/nn/modules/module.py", "state_dict"}}},
      {"evaluate_on_every_rank",
       Advice::kUserCalled,
       "Call {function} on every rank, since each takes a share of the data. Keep only the use of "
       "its result under a test of the rank.{or early}",
       {{"/transformers/trainer.py", "evaluate"},
        {"/transformers/trainer.py", "predict"},
        {"/trainer/trainer.py", "validate"},
        {"/trainer/trainer.py", "test"},
        {"/trainer/trainer.py", "predict"}}},
      {"synced_gpus",
       Advice::kUserCalled,
       "Call generate on every rank, and pass synced_gpus=True. A rank that finishes first then "
       "keeps running its part of the sharded model.",
       {{"/transformers/generation/utils.py", "generate"}}},
      {"log_on_every_rank",
       Advice::kUserCalled,
       kLogAdvice,
       {{"/core/module.py", "log"}, {"/core/module.py", "log_dict"}}},
      {"compute_on_every_rank",
       Advice::kUserCalled,
       "Call the metric's compute() on every rank. A metric of one rank alone needs "
       "sync_on_compute=False.{or early}",
       {{"/torchmetrics/metric.py", "sync"}}},
      {"ddp_forward_alone",
       Advice::kNewLineIn,
       "{Ranks} ran the DDP model from {branch}, and {others} did not. Its forward pass "
       "communicates, so on one rank alone call model.module instead.{or early}",
       {{"/torch/nn/parallel/distributed.py", "forward"}}},
      {"models_differ",
       Advice::kBothIn,
       "The ranks gave DDP different models. Build the same parameters and buffers, in the same "
       "order, on every rank.",
       {{"/torch/nn/parallel/distributed.py", "__init__"}}},
      // Lightning reduces most logged values later, in its own loop.
      {"logged_keys_differ",
       Advice::kOneSideIn,
       kLogAdvice,
       {{"/logger_connector/result.py", "compute"}}},
  };
}

AdviceList ForAPatternOfCalls() {
  return {
      {"skipped_backward", Advice::kByName,
       "{Ranks} went on without the backward pass at {their line}, as `continue` does on a bad "
       "loss. All-reduce the condition, so that all ranks skip the step or none does."},
      {"arrived_early", Advice::kByName,
       "{Ranks} got to {branch} while {others} still trained. All-reduce any condition that leads "
       "there or skips a step, such as a best or a NaN loss. If the data ran out, give every rank "
       "as many batches{or join}."},
      {"finished_short", Advice::kByName,
       "{Ranks} finished with fewer backward passes. If the data ran out, give every rank as many "
       "batches{or join}. If a step can be skipped, all-reduce the condition: gradients have been "
       "mixed across steps since."},
      {"lone_call", Advice::kByName,
       "{Ranks} called from {branch}, and {others} did not. Call {function} on every rank or on "
       "none.{or early}"},
      {"or_early", Advice::kByName,
       "If all ranks already do, {ranks} left the loop early: all-reduce the condition, or give "
       "every rank as many batches{or join}."},
      {"skipped_call", Advice::kByName,
       "{Ranks} went on without the call at {their line}. Look for a condition or a swallowed "
       "exception before it, and make all ranks take the same way."},
      {"went_on_training", Advice::kByName,
       "{Ranks} went on training while {others} called from {their line}. If a condition leads "
       "there, all-reduce it. If it comes after the loop, give every rank as many batches{or "
       "join}."},
      {"unused_parameters", Advice::kByName,
       "Some parameters got no gradient. Use every parameter in the loss on every rank, or give "
       "DDP find_unused_parameters=True. TORCH_DISTRIBUTED_DEBUG=INFO lists them by name."},
      {"bucket_not_reduced", Advice::kByName,
       "The backward pass of {ranks} ended without this bucket. If parameters can go unused, give "
       "DDP find_unused_parameters=True. If it ran under no_sync(), do that on all ranks alike."},
      {"conditional_module", Advice::kByName,
       "FSDP needs the same modules to run, forward and backward, on every rank. Run {module} "
       "everywhere, on a dummy input if need be, and add its output times 0 to the loss."},
      {"conditional_layer", Advice::kByName,
       "A sharded model needs the same modules to run on every rank, but {ranks} called one from "
       "{line} and {others} from {their line}. Run both everywhere, on a dummy input if need be."},
      {"shapes_differ", Advice::kByName,
       "Give the tensor at {line} one shape on all ranks: pad it, or exchange the sizes first."},
      {"pipeline_stages_differ", Advice::kByName,
       "Check that every stage has the same schedule and the same number of microbatches, and "
       "steps equally often."},
      {"crossing_transfers", Advice::kByName,
       "Put sends and receives that cross in one group (batch_isend_irecv, or ncclGroupStart), or "
       "let one side receive first."},
      {"other_backend", Advice::kByName,
       "Some ranks wait outside NCCL where the others do not. Make all take the same way there, or "
       "agree on the condition first."},
  };
}

}  // namespace

std::span<const Advice> AdviceCatalogue() {
  static const AdviceList kAll = [] {
    AdviceList all;
    for (const auto part : {ForARankThatStandsStill, ForAFrameworksFunction, ForAPatternOfCalls})
      std::ranges::move(part(), std::back_inserter(all));
    return all;
  }();
  return kAll;
}

const Advice& AdviceNamed(std::string_view name) {
  return *std::ranges::find(AdviceCatalogue(), name, &Advice::name);
}

}  // namespace ncclspy
