// Every function that the preload intercepts in PyTorch, as
//   X(name, observer, symbol)
// A symbol spells out its parameters, so a release that changes those is not hooked by mistake.
// Wheels up to 2.6 have libstdc++'s older std::string, and so other symbols.
//
// Methods such as reduce_scatter only call others, and are recorded as what they call. Gloo's own
// gloo::allreduce and its kin are left alone, since other libraries hold copies of them.
//
// torch_trampoline.S includes this too, so it holds nothing but the list.
#pragma once

// clang-format off
#define NCCLSPY_TORCH_HOOKS(X) \
  X(kGlooCreate, Role(kCreateGroup), _ZN4c10d16ProcessGroupGlooC1ERKN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_default_null_typeIS3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE) \
  X(kGlooDestroy, Role(kDestroyGroup), _ZN4c10d16ProcessGroupGlooD1Ev) \
  X(kGlooEnqueue, Role(kEnqueue), _ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_EEEE) \
  X(kGlooFinish, Role(kFinishWork), _ZN4c10d16ProcessGroupGloo9AsyncWork14finishWorkGlooEv) \
  X(kGlooFail, Role(kFailWork), _ZN4c10d16ProcessGroupGloo9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE) \
  X(kGlooFailByValue, Role(kFailWork), _ZN4c10d16ProcessGroupGloo9AsyncWork19finishWorkGlooErrorENSt15__exception_ptr13exception_ptrE) \
  \
  X(kGlooAllReduce, Collective(kAllReduce, 1, 0), _ZN4c10d16ProcessGroupGloo9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE) \
  X(kGlooAllReduceCoalesced, Collective(kAllReduce, 0, 0), _ZN4c10d16ProcessGroupGloo19allreduce_coalescedERSt6vectorIN2at6TensorESaIS3_EERKNS_25AllreduceCoalescedOptionsE) \
  X(kGlooBroadcast, Collective(kBroadcast, 1, 2), _ZN4c10d16ProcessGroupGloo9broadcastERSt6vectorIN2at6TensorESaIS3_EERKNS_16BroadcastOptionsE) \
  X(kGlooReduce, Collective(kReduce, 1, 0), _ZN4c10d16ProcessGroupGloo6reduceERSt6vectorIN2at6TensorESaIS3_EERKNS_13ReduceOptionsE) \
  X(kGlooAllGather, Collective(kAllGather, 2, 0), _ZN4c10d16ProcessGroupGloo9allgatherERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE) \
  X(kGlooAllGatherCoalesced, Collective(kAllGather, 0, 0), _ZN4c10d16ProcessGroupGloo19allgather_coalescedERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE) \
  X(kGlooGather, Collective(kGather, 2, 3), _ZN4c10d16ProcessGroupGloo6gatherERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_13GatherOptionsE) \
  X(kGlooScatter, Collective(kScatter, 1, 3), _ZN4c10d16ProcessGroupGloo7scatterERSt6vectorIN2at6TensorESaIS3_EERS1_IS5_SaIS5_EERKNS_14ScatterOptionsE) \
  X(kGlooAllToAll, Collective(kAllToAll, 0, 0), _ZN4c10d16ProcessGroupGloo8alltoallERSt6vectorIN2at6TensorESaIS3_EES6_RKNS_15AllToAllOptionsE) \
  X(kGlooAllToAllBase, Collective(kAllToAll, 0, 0), _ZN4c10d16ProcessGroupGloo13alltoall_baseERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE) \
  X(kGlooAllToAllSingle, Collective(kAllToAll, 0, 0), _ZN4c10d16ProcessGroupGloo17all_to_all_singleERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE) \
  X(kGlooBarrier, Collective(kBarrier, 0, 0), _ZN4c10d16ProcessGroupGloo7barrierERKNS_14BarrierOptionsE) \
  \
  X(kGlooSend, Transfer(kSend, 2), _ZN4c10d16ProcessGroupGloo4sendERSt6vectorIN2at6TensorESaIS3_EEii) \
  X(kGlooRecv, Transfer(kRecv, 2), _ZN4c10d16ProcessGroupGloo4recvERSt6vectorIN2at6TensorESaIS3_EEii) \
  X(kGlooRecvAny, Transfer(kRecv, 0), _ZN4c10d16ProcessGroupGloo13recvAnysourceERSt6vectorIN2at6TensorESaIS3_EEi) \
  X(kGlooSendWait, Role(kWaitForWork), _ZN4c10d16ProcessGroupGloo8SendWork4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  X(kWorkWait, Role(kWaitForCollective), _ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  X(kGlooRecvWait, Role(kWaitForWork), _ZN4c10d16ProcessGroupGloo8RecvWork4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  \
  X(kTcpConnect, Role(kConnect), _ZN4c10d8TCPStoreC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKNS_15TCPStoreOptionsE) \
  X(kTcpConnectOldString, Role(kConnect), _ZN4c10d8TCPStoreC1ESsRKNS_15TCPStoreOptionsE) \
  X(kTcpSet, Role(kSetKey), _ZN4c10d8TCPStore3setERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEE) \
  X(kTcpSetOldString, Role(kSetKey), _ZN4c10d8TCPStore3setERKSsRKSt6vectorIhSaIhEE) \
  X(kTcpWait, Role(kWaitForKey), _ZN4c10d8TCPStore6doWaitEN3c108ArrayRefINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEEENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  X(kTcpWaitOldString, Role(kWaitForKey), _ZN4c10d8TCPStore6doWaitEN3c108ArrayRefISsEENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  X(kTcpBarrier, Role(kWaitForKey), _ZN4c10d8TCPStore7barrierERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEElRKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  X(kFileOpen, Role(kOpenFile), _ZN4c10d9FileStoreC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEi) \
  X(kFileOpenOldString, Role(kOpenFile), _ZN4c10d9FileStoreC1ESsi) \
  X(kFileSet, Role(kSetKey), _ZN4c10d9FileStore3setERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIhSaIhEE) \
  X(kFileSetOldString, Role(kSetKey), _ZN4c10d9FileStore3setERKSsRKSt6vectorIhSaIhEE) \
  X(kFileGet, Role(kGetKey), _ZN4c10d9FileStore3getERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE) \
  X(kFileGetOldString, Role(kGetKey), _ZN4c10d9FileStore3getERKSs) \
  X(kFileWait, Role(kWaitForKeyList), _ZN4c10d9FileStore4waitERKSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS7_EERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  X(kFileWaitOldString, Role(kWaitForKeyList), _ZN4c10d9FileStore4waitERKSt6vectorISsSaISsEERKNSt6chrono8durationIlSt5ratioILl1ELl1000EEEE) \
  \
  X(kAutogradThread, Role(kServeAutograd), _ZN5torch8autograd6Engine11thread_initEiRKSt10shared_ptrINS0_10ReadyQueueEEb) \
  X(kBackward, Role(kRunBackward), _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b) \
  X(kBackwardSixParameters, Role(kRunBackward), _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_) \
  X(kLabel, Role(kLabelCode), _ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E) \
  X(kLabelOldString, Role(kLabelCode), _ZN5torch8autograd8profiler25record_function_enter_newERKSsRKSt8optionalISsE) \
  X(kLabelOldOptional, Role(kLabelCode), _ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKN3c108optionalIS7_EE) \
  X(kLabelOldStringAndOptional, Role(kLabelCode), _ZN5torch8autograd8profiler25record_function_enter_newERKSsRKN3c108optionalISsEE)
// clang-format on
