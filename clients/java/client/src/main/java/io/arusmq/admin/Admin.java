package io.arusmq.admin;

import io.arusmq.ClientBuilder;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.v1.AdminServiceGrpc;
import io.arusmq.v1.Binding;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.CancelScheduledRecordsRequest;
import io.arusmq.v1.CancelScheduledRecordsResponse;
import io.arusmq.v1.CompactTopicRequest;
import io.arusmq.v1.CompactTopicResponse;
import io.arusmq.v1.CountDeadLettersRequest;
import io.arusmq.v1.CountDeadLettersResponse;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.CreateTopicRequest;
import io.arusmq.v1.DeadLetter;
import io.arusmq.v1.DeadLetterSelection;
import io.arusmq.v1.DeleteGroupRequest;
import io.arusmq.v1.DeleteProducerRequest;
import io.arusmq.v1.DeleteTopicRequest;
import io.arusmq.v1.DescribeGroupRequest;
import io.arusmq.v1.DescribeGroupResponse;
import io.arusmq.v1.DescribeTopicRequest;
import io.arusmq.v1.DescribeTopicResponse;
import io.arusmq.v1.EraseKeyRequest;
import io.arusmq.v1.EraseKeyResponse;
import io.arusmq.v1.ForceAbortTransactionRequest;
import io.arusmq.v1.Group;
import io.arusmq.v1.GroupConfig;
import io.arusmq.v1.GroupSummary;
import io.arusmq.v1.ListDeadLettersRequest;
import io.arusmq.v1.ListDeadLettersResponse;
import io.arusmq.v1.ListGroupsRequest;
import io.arusmq.v1.ListGroupsResponse;
import io.arusmq.v1.ListScheduledRecordsRequest;
import io.arusmq.v1.ListScheduledRecordsResponse;
import io.arusmq.v1.ListTopicsRequest;
import io.arusmq.v1.ListTopicsResponse;
import io.arusmq.v1.ListTransactionsRequest;
import io.arusmq.v1.ListTransactionsResponse;
import io.arusmq.v1.Move;
import io.arusmq.v1.PurgeDeadLettersRequest;
import io.arusmq.v1.RedriveDeadLettersRequest;
import io.arusmq.v1.RejectRecordRequest;
import io.arusmq.v1.RejectRecordResponse;
import io.arusmq.v1.ScheduledId;
import io.arusmq.v1.ScheduledRecord;
import io.arusmq.v1.SeekGroupRequest;
import io.arusmq.v1.SeekGroupResponse;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import io.arusmq.v1.TransactionStatus;
import io.arusmq.v1.TrimTopicRequest;
import io.arusmq.v1.TrimTopicResponse;
import io.arusmq.v1.UpdateGroupRequest;
import io.arusmq.v1.UpdateTopicRequest;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Properties;
import java.util.function.Function;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Manages topics, groups, dead letters and transactions, in the generated messages of {@code
 * io.arusmq.v1}. It is safe for concurrent use.
 *
 * <p>A change is durable when its call returns. A failure is an {@link io.arusmq.ArusException}. A
 * change whose outcome is unknown is never repeated.
 */
public final class Admin implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Admin.class);

  private final Brokers brokers;

  private Admin(Brokers brokers) {
    this.brokers = brokers;
  }

  /** Returns a builder. */
  public static Builder builder() {
    return new Builder();
  }

  /** Returns a client with settings under Kafka's names, such as {@code bootstrap.servers}. */
  public static Admin create(Properties properties) {
    Builder builder = builder();
    KafkaProperties settings = new KafkaProperties(properties);
    settings.applyTo(builder);
    settings.finish();
    return builder.build();
  }

  /** Sets up an {@link Admin}. */
  public static final class Builder extends ClientBuilder<Builder> {
    private Builder() {}

    @Override
    protected Builder self() {
      return this;
    }

    /** Returns the client, which connects when it is first used. */
    public Admin build() {
      return new Admin(brokers());
    }
  }

  /** Makes a topic with this many partitions, and otherwise the default settings. */
  public Topic createTopic(String name, int partitions) {
    return createTopic(name, TopicConfig.newBuilder().setPartitions(partitions).build());
  }

  /** Makes a topic with these settings over the defaults. */
  public Topic createTopic(String name, TopicConfig config) {
    requireSettings(config);
    var request = CreateTopicRequest.newBuilder().setName(name).setConfig(config).build();
    return brokers.mutate(AdminServiceGrpc.getCreateTopicMethod(), request).getTopic();
  }

  /** Returns the topics by name, the groups' own included. Pages are fetched as they are needed. */
  public Stream<Topic> listTopics() {
    return pages(
        token ->
            brokers.query(
                AdminServiceGrpc.getListTopicsMethod(),
                ListTopicsRequest.newBuilder().setPageToken(token).build()),
        ListTopicsResponse::getNextPageToken,
        ListTopicsResponse::getTopicsList);
  }

  /** Returns a topic, and each partition's offsets, leader, replicas and in-sync replicas. */
  public DescribeTopicResponse describeTopic(String name) {
    var request = DescribeTopicRequest.newBuilder().setName(name).build();
    return brokers.query(AdminServiceGrpc.getDescribeTopicMethod(), request);
  }

  /** Changes the settings that config sets. Groups keep key order if partitions are added. */
  public Topic updateTopic(String name, TopicConfig config) {
    requireSettings(config);
    var request = UpdateTopicRequest.newBuilder().setName(name).setConfig(config).build();
    return brokers.mutate(AdminServiceGrpc.getUpdateTopicMethod(), request).getTopic();
  }

  /**
   * Changes this very topic. If it was deleted and another was created under its name, the call
   * fails with {@link Reason#TOPIC_NOT_FOUND}.
   */
  public Topic updateTopic(Topic topic, TopicConfig config) {
    requireSettings(config);
    var request =
        UpdateTopicRequest.newBuilder()
            .setName(topic.getName())
            .setTopicId(checkableId(topic))
            .setConfig(config)
            .build();
    return brokers.mutate(AdminServiceGrpc.getUpdateTopicMethod(), request).getTopic();
  }

  /** Removes a topic, its records and every group's offsets in it. */
  public void deleteTopic(String name) {
    var request = DeleteTopicRequest.newBuilder().setName(name).build();
    brokers.mutate(AdminServiceGrpc.getDeleteTopicMethod(), request);
  }

  /**
   * Removes this very topic. If it was deleted and another was created under its name, the call
   * fails with {@link Reason#TOPIC_NOT_FOUND}.
   */
  public void deleteTopic(Topic topic) {
    var request =
        DeleteTopicRequest.newBuilder()
            .setName(topic.getName())
            .setTopicId(checkableId(topic))
            .build();
    brokers.mutate(AdminServiceGrpc.getDeleteTopicMethod(), request);
  }

  /** Deletes a topic's records before a position, even if groups have yet to process them. */
  public TrimTopicResponse trimTopic(TrimTopicRequest request) {
    brokers.require("trim-topic", "trimming a topic");
    return request.getDryRun()
        ? brokers.query(AdminServiceGrpc.getTrimTopicMethod(), request)
        : brokers.mutate(AdminServiceGrpc.getTrimTopicMethod(), request);
  }

  /** Returns the offsets that a trim would delete, and the groups that have yet to process them. */
  public TrimTopicResponse previewTrim(TrimTopicRequest request) {
    return trimTopic(request.toBuilder().setDryRun(true).build());
  }

  /**
   * Deletes the records of a preview, and no later ones. If the topic was deleted and another was
   * created under its name, the call fails with {@link Reason#TOPIC_NOT_FOUND}.
   */
  public TrimTopicResponse confirmTrim(String topic, TrimTopicResponse preview) {
    return trimTopic(
        TrimTopicRequest.newBuilder()
            .setName(topic)
            .setTopicId(preview.getTopicId())
            .addAllTrims(preview.getTrimsList())
            .build());
  }

  /**
   * Compacts all that a compacted topic has now, and waits for that. It can take as long as reading
   * the topic, so the request timeout does not end it. Interrupt the thread to stop waiting.
   */
  public CompactTopicResponse compactTopic(CompactTopicRequest request) {
    requireCompaction();
    return brokers.callUntimed(
        AdminServiceGrpc.getCompactTopicMethod(), request, /* repeatable= */ request.getDryRun());
  }

  /** Counts the records that compaction would remove. The topic need not be compacted yet. */
  public CompactTopicResponse previewCompaction(CompactTopicRequest request) {
    return compactTopic(request.toBuilder().setDryRun(true).build());
  }

  /**
   * Removes every record of a key from a topic, with their dead letters and redriven copies, and
   * waits until no broker that is up has one. It can take as long as reading the topic twice, so
   * the request timeout does not end it. After a failure some copies may be left: call it again.
   */
  public EraseKeyResponse eraseKey(EraseKeyRequest request) {
    brokers.require("compaction", "erasing a key");
    return brokers.callUntimed(
        AdminServiceGrpc.getEraseKeyMethod(), request, /* repeatable= */ request.getDryRun());
  }

  /** Counts the records and the copies that {@link #eraseKey} would remove. */
  public EraseKeyResponse previewErase(EraseKeyRequest request) {
    return eraseKey(request.toBuilder().setDryRun(true).build());
  }

  /** Returns a topic's scheduled records, the earliest due first. It fetches pages as needed. */
  public Stream<ScheduledRecord> listScheduledRecords(ListScheduledRecordsRequest request) {
    brokers.require("scheduling", "listing scheduled records");
    return pages(
        token ->
            brokers.query(
                AdminServiceGrpc.getListScheduledRecordsMethod(),
                token.isEmpty() ? request : request.toBuilder().setPageToken(token).build()),
        ListScheduledRecordsResponse::getNextPageToken,
        ListScheduledRecordsResponse::getRecordsList);
  }

  /** Discards scheduled records, or in a dry run counts them. After an error, some may be left. */
  public CancelScheduledRecordsResponse cancelScheduledRecords(
      CancelScheduledRecordsRequest request) {
    brokers.require("scheduling", "cancelling scheduled records");
    var method = AdminServiceGrpc.getCancelScheduledRecordsMethod();
    if (request.getAll()) {
      return brokers.callUntimed(method, request, /* repeatable= */ request.getDryRun());
    }
    return request.getDryRun() ? brokers.query(method, request) : brokers.mutate(method, request);
  }

  /**
   * Discards the scheduled record that a producer's receipt names. Returns false if it has been
   * appended or cancelled already, or if its transaction is still open.
   */
  public boolean cancelScheduled(String topic, int partition, long offset) {
    var id = ScheduledId.newBuilder().setPartition(partition).setOffset(offset);
    var request = CancelScheduledRecordsRequest.newBuilder().setTopic(topic).addIds(id).build();
    return cancelScheduledRecords(request).getCancelled() > 0;
  }

  /** Fails if config has a setting that the broker does not know. */
  private void requireSettings(TopicConfig config) {
    if (config.hasCompact() || config.hasTombstoneRetention()) {
      requireCompaction();
    }
  }

  private void requireCompaction() {
    brokers.require("compaction", "compacting a topic");
  }

  private String checkableId(Topic topic) {
    if (topic.getId().isEmpty()) {
      throw new IllegalArgumentException("the topic has no id; use one that the broker returned");
    }
    brokers.require("topic-id-checks", "checking a topic's id");
    return topic.getId();
  }

  /** Makes a group before its first member does, and logs the broker's warnings about it. */
  public Group createGroup(CreateGroupRequest request) {
    requireQueueSettings(request.getConfig(), request.getBindingsList());
    var response = brokers.mutate(AdminServiceGrpc.getCreateGroupMethod(), request);
    return warnOf(response.getGroup(), response.getWarningsList());
  }

  /** Returns the groups by name, with their totals. Pages are fetched as they are needed. */
  public Stream<GroupSummary> listGroups() {
    return pages(
        token ->
            brokers.query(
                AdminServiceGrpc.getListGroupsMethod(),
                ListGroupsRequest.newBuilder().setPageToken(token).build()),
        ListGroupsResponse::getNextPageToken,
        ListGroupsResponse::getGroupsList);
  }

  /** Returns a group's members, offsets and lag. */
  public DescribeGroupResponse describeGroup(String name) {
    var request = DescribeGroupRequest.newBuilder().setName(name).build();
    return brokers.query(AdminServiceGrpc.getDescribeGroupMethod(), request);
  }

  /** Changes a group's settings and bindings, and logs the broker's warnings about it. */
  public Group updateGroup(UpdateGroupRequest request) {
    requireQueueSettings(request.getConfig(), request.getBindList());
    var response = brokers.mutate(AdminServiceGrpc.getUpdateGroupMethod(), request);
    return warnOf(response.getGroup(), response.getWarningsList());
  }

  /** Fails if a group's settings or bindings have a field that the broker does not know. */
  private void requireQueueSettings(GroupConfig config, List<Binding> bindings) {
    if (config.hasTtl()) {
      brokers.require("expiry", "a queue's time to live");
    }
    if (bindings.stream().anyMatch(Binding::hasPriority)) {
      brokers.require("priority", "a binding's priority");
    }
  }

  private static Group warnOf(Group group, List<String> warnings) {
    warnings.forEach(warning -> LOG.warn("group {}: {}", group.getName(), warning));
    return group;
  }

  /** Removes a group that has no connected member, with its offsets and dead letters. */
  public void deleteGroup(String name) {
    var request = DeleteGroupRequest.newBuilder().setName(name).build();
    brokers.mutate(AdminServiceGrpc.getDeleteGroupMethod(), request);
  }

  /** Moves a group's offsets, even while it has members, and returns the moves. */
  public List<Move> seekGroup(SeekGroupRequest request) {
    return seek(request).getMovesList();
  }

  /** Returns what a seek would do, with the records that it would repeat and skip. */
  public SeekGroupResponse previewSeek(SeekGroupRequest request) {
    return seek(request.toBuilder().setDryRun(true).setCount(true).build());
  }

  /**
   * Moves a group to the offsets of a preview, and returns what really moved. If one of its topics
   * was deleted or made again, the call fails with {@link Reason#TOPIC_NOT_FOUND}.
   */
  public SeekGroupResponse confirmSeek(String group, SeekGroupResponse preview) {
    return seek(
        SeekGroupRequest.newBuilder()
            .setName(group)
            .addAllMoves(preview.getMovesList())
            .setCount(true)
            .build());
  }

  private SeekGroupResponse seek(SeekGroupRequest request) {
    if (request.getCount() || request.getMovesCount() > 0) {
      brokers.require("seek-preview", "counting or confirming a seek");
    }
    return request.getDryRun()
        ? brokers.query(AdminServiceGrpc.getSeekGroupMethod(), request)
        : brokers.mutate(AdminServiceGrpc.getSeekGroupMethod(), request);
  }

  /**
   * Dead-letters a record that a group has yet to settle: any of a queue's, or a stream group's
   * next one in a partition. It returns once the dead letter is stored.
   */
  public RejectRecordResponse rejectRecord(RejectRecordRequest request) {
    brokers.require("reject-record", "rejecting a record");
    return brokers.mutate(AdminServiceGrpc.getRejectRecordMethod(), request);
  }

  /** Returns a group's dead letters, oldest first. Pages are fetched as they are needed. */
  public Stream<DeadLetter> listDeadLetters(String group) {
    return listDeadLetters(ListDeadLettersRequest.newBuilder().setGroup(group).build());
  }

  /**
   * Returns the dead letters that a request chooses, in its order, to the end of the search. Pages
   * are fetched as they are needed.
   */
  public Stream<DeadLetter> listDeadLetters(ListDeadLettersRequest request) {
    if (request.toBuilder().clearGroup().clearPageToken().build().getSerializedSize() > 0) {
      requireLetterSearch();
    }
    return pages(
        token ->
            brokers.query(
                AdminServiceGrpc.getListDeadLettersMethod(),
                token.isEmpty() ? request : request.toBuilder().setPageToken(token).build()),
        ListDeadLettersResponse::getNextPageToken,
        ListDeadLettersResponse::getDeadLettersList);
  }

  /**
   * Counts the dead letters that match, in as many calls as that takes. Give the result's selection
   * to a redrive or a purge to take those and no later ones.
   */
  public CountDeadLettersResponse countDeadLetters(CountDeadLettersRequest request) {
    requireLetterSearch();
    var counted = brokers.query(AdminServiceGrpc.getCountDeadLettersMethod(), request);
    while (!counted.getNextPageToken().isEmpty()) {
      var next = request.toBuilder().setPageToken(counted.getNextPageToken()).build();
      counted = brokers.query(AdminServiceGrpc.getCountDeadLettersMethod(), next);
    }
    return counted;
  }

  /** Gives all of a group's dead letters back to it, and returns how many they were. */
  public long redriveDeadLetters(String group) {
    return redriveDeadLetters(
        RedriveDeadLettersRequest.newBuilder().setGroup(group).setAll(true).build());
  }

  /** Gives the dead letters at these offsets back to their group, and returns how many. */
  public long redriveDeadLetters(String group, Collection<Long> offsets) {
    return redriveDeadLetters(
        RedriveDeadLettersRequest.newBuilder().setGroup(group).addAllOffsets(offsets).build());
  }

  /** Gives the dead letters of a selection back to their group, and returns how many. */
  public long redriveDeadLetters(String group, DeadLetterSelection selection) {
    return redriveDeadLetters(
        RedriveDeadLettersRequest.newBuilder().setGroup(group).setSelection(selection).build());
  }

  /** Gives the dead letters that a request chooses back to their group, and returns how many. */
  public long redriveDeadLetters(RedriveDeadLettersRequest request) {
    if (request.hasSelection() || !request.getTopicId().isEmpty()) {
      requireLetterSearch();
    }
    return brokers.mutate(AdminServiceGrpc.getRedriveDeadLettersMethod(), request).getCount();
  }

  /** Discards all of a group's dead letters, and returns how many they were. */
  public long purgeDeadLetters(String group) {
    return purgeDeadLetters(
        PurgeDeadLettersRequest.newBuilder().setGroup(group).setAll(true).build());
  }

  /** Discards the dead letters at these offsets, and returns how many. */
  public long purgeDeadLetters(String group, Collection<Long> offsets) {
    return purgeDeadLetters(
        PurgeDeadLettersRequest.newBuilder().setGroup(group).addAllOffsets(offsets).build());
  }

  /** Discards the dead letters of a selection, and returns how many. */
  public long purgeDeadLetters(String group, DeadLetterSelection selection) {
    return purgeDeadLetters(
        PurgeDeadLettersRequest.newBuilder().setGroup(group).setSelection(selection).build());
  }

  /** Discards the dead letters that a request chooses, and returns how many. */
  public long purgeDeadLetters(PurgeDeadLettersRequest request) {
    if (request.hasSelection() || !request.getTopicId().isEmpty()) {
      requireLetterSearch();
    }
    return brokers.mutate(AdminServiceGrpc.getPurgeDeadLettersMethod(), request).getCount();
  }

  private void requireLetterSearch() {
    brokers.require("dead-letter-search", "filtering, counting or previewing dead letters");
  }

  /**
   * Returns the transactions that are under way, by producer. Pages are fetched as they are needed.
   */
  public Stream<TransactionStatus> listTransactions() {
    return listTransactions(ListTransactionsRequest.getDefaultInstance());
  }

  /** Returns the producers that a request chooses, each with its current transaction. */
  public Stream<TransactionStatus> listTransactions(ListTransactionsRequest request) {
    brokers.require("transactions", "listing transactions");
    return pages(
        token ->
            brokers.query(
                AdminServiceGrpc.getListTransactionsMethod(),
                token.isEmpty() ? request : request.toBuilder().setPageToken(token).build()),
        ListTransactionsResponse::getNextPageToken,
        ListTransactionsResponse::getTransactionsList);
  }

  /**
   * Aborts the transaction that a producer has open, so that readers need not wait for its timeout.
   * Returns it as it was, or nothing if none was open. The producer can go on with its next one.
   */
  public Optional<TransactionStatus> abortTransaction(String producer) {
    brokers.require("transactions", "aborting a transaction");
    var request = ForceAbortTransactionRequest.newBuilder().setProducer(producer).build();
    var response = brokers.mutate(AdminServiceGrpc.getForceAbortTransactionMethod(), request);
    return response.hasAborted() ? Optional.of(response.getAborted()) : Optional.empty();
  }

  /**
   * Forgets a transactional producer's name and its checkpoint, and returns whether the name was
   * known. Its holder can do nothing more, and its open transaction is aborted.
   */
  public boolean deleteProducer(String name) {
    brokers.require("transactions", "deleting a producer's name");
    var request = DeleteProducerRequest.newBuilder().setName(name).build();
    return brokers.mutate(BrokerServiceGrpc.getDeleteProducerMethod(), request).getFound();
  }

  private static <P, T> Stream<T> pages(
      Function<String, P> fetch, Function<P, String> nextToken, Function<P, List<T>> items) {
    return Stream.iterate(
            fetch.apply(""),
            Objects::nonNull,
            page -> nextToken.apply(page).isEmpty() ? null : fetch.apply(nextToken.apply(page)))
        .flatMap(page -> items.apply(page).stream());
  }

  /** Ends any call that is under way, and closes the connections. */
  @Override
  public void close() {
    brokers.close();
  }
}
