package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	pollInterval = 200 * time.Millisecond
	// pollTimeout is long enough for a broker to wait for a controller, and then for its catalog.
	pollTimeout = 10 * time.Second
	// silenceTimeout is how long a wait goes on while no broker answers.
	silenceTimeout = 30 * time.Second
)

// A clusterView is the cluster as one broker sees it.
type clusterView = arusv1.DescribeClusterResponse

// brokerIn returns the status of the broker with this id, or nil if it is not a member of the cluster.
func brokerIn(cluster *clusterView, id uint64) *arusv1.BrokerStatus {
	for _, broker := range cluster.GetBrokers() {
		if broker.GetNodeId() == id {
			return broker
		}
	}
	return nil
}

func isUp(broker *arusv1.BrokerStatus) bool {
	switch broker.GetState() {
	case arusv1.BrokerState_BROKER_STATE_CATCHING_UP, arusv1.BrokerState_BROKER_STATE_READY, arusv1.BrokerState_BROKER_STATE_DRAINING:
		return true
	}
	return false
}

// atRest reports whether the cluster has settled, or is waiting for a new broker to start. In the second case it cannot
// settle, and other commands should not wait for it to.
func atRest(cluster *clusterView) bool {
	return cluster.GetSettled() || slices.ContainsFunc(cluster.GetBrokers(), func(b *arusv1.BrokerStatus) bool {
		return b.GetState() == arusv1.BrokerState_BROKER_STATE_AWAITED
	})
}

// A waitCondition reports whether a wait is over. The broker that answered may not have heard of the change yet, so a
// condition must look for the change itself and not only for a settled cluster. admin is connected to that broker.
type waitCondition func(ctx context.Context, admin *arus.Admin, cluster *clusterView) (bool, error)

var errLastContactLeft = errors.New("the broker that was expected to exit was the only one that answered")

func noWaitFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("no-wait", false, "return at once, while the cluster does the work")
}

// A clusterWatch follows a cluster through whichever of its brokers answers.
type clusterWatch struct {
	*app
	view    *clusterView // the latest view
	contact string       // the address that view came from, once the wait has begun
	leaving uint64       // a broker that is expected to exit, if any
}

// watchCluster must be called before a change, to learn the brokers' addresses while the broker at --server still runs.
func (a *app) watchCluster(ctx context.Context, admin *arus.Admin) (*clusterWatch, error) {
	view, err := admin.DescribeCluster(ctx)
	return &clusterWatch{app: a, view: view}, err
}

// await says that work has begun, and shows its progress until the condition holds.
func (w *clusterWatch) await(ctx context.Context, begun string, reached waitCondition) error {
	stop, _, release := interrupts(ctx)
	defer release()
	w.console.Say("%s The work goes on if this command is interrupted.", begun)

	var status atomic.Value
	status.Store("asking the brokers")
	defer w.console.LongProgress(func() string { return status.Load().(string) })()

	for heard := time.Now(); ; {
		done, err := w.poll(stop, reached)
		switch silent := time.Since(heard) > silenceTimeout; {
		case done:
			return nil
		case stop.Err() != nil:
			return errors.New("interrupted; the work goes on, and `arus cluster status` shows it")
		case err == nil:
			heard = time.Now()
			status.Store(pendingWork(w.view))
		case !errors.As(err, new(noAnswer)):
			return err
		case w.view.GetNodeId() == w.leaving && (silent || isDialError(err)):
			return errLastContactLeft
		case silent:
			return fmt.Errorf("no broker has answered for %v; the work goes on once they run, and `arus cluster status` shows it: %w", silenceTimeout, err)
		default:
			status.Store("no broker answers; trying again")
		}
		select {
		case <-time.After(pollInterval):
		case <-stop.Done():
		}
	}
}

// awaitUnwatched is like await, for a user who lacks the permission to describe the cluster. It cannot show progress.
func (a *app) awaitUnwatched(ctx context.Context, begun string, reached func(context.Context) (bool, error)) error {
	stop, _, release := interrupts(ctx)
	defer release()
	a.console.Say("%s The work goes on if this command is interrupted.", begun)
	defer a.working("Waiting")()
	for {
		switch done, err := reached(stop); {
		case !done && stop.Err() != nil:
			return errors.New("interrupted; the work goes on")
		case done || err != nil:
			return err
		}
		select {
		case <-time.After(pollInterval):
		case <-stop.Done():
		}
	}
}

// A noAnswer is an error after which another broker should be asked.
type noAnswer struct{ error }

func (e noAnswer) Unwrap() error { return e.error }

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// poll asks the brokers in turn until one answers, and reports whether reached holds. If none answers, it returns the
// error from w.contact, the broker that answered most recently, or else the first error.
func (w *clusterWatch) poll(ctx context.Context, reached waitCondition) (done bool, err error) {
	for _, address := range w.addresses() {
		done, failure := w.ask(ctx, address, reached)
		if !errors.As(failure, new(noAnswer)) {
			return done, failure
		}
		if err == nil || address == w.contact {
			err = failure
		}
	}
	return false, err
}

// addresses returns the addresses to poll, in order. The broker that answered last comes first, unless it is the broker
// that is leaving: only the others can tell when it has gone.
func (w *clusterWatch) addresses() []string {
	var others, addresses []string
	for _, broker := range w.view.GetBrokers() {
		if broker.GetNodeId() != w.leaving && isUp(broker) {
			others = append(others, broker.GetAddress())
		}
	}
	known := append([]string{w.contact}, w.connect.servers.Get()...)
	all := slices.Concat(known, others)
	if w.view.GetNodeId() == w.leaving {
		all = slices.Concat(others, known)
	}
	for _, address := range all {
		if address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// ask fetches the cluster's state from one address, and reports whether reached holds. It makes a new client each time,
// because a client that has had an answer before would wait for a stopped broker to come back.
func (w *clusterWatch) ask(ctx context.Context, address string, reached waitCondition) (bool, error) {
	client, err := w.newClient(address)
	if err != nil {
		return false, noAnswer{err}
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()

	view, err := client.Admin().DescribeCluster(ctx)
	switch {
	case err != nil:
		return false, noAnswer{err}
	case view.GetClusterId() != w.view.GetClusterId():
		// From this machine an advertised address can lead to a different broker, for example through a tunnel.
		return false, noAnswer{fmt.Errorf("the broker at %s is not in this cluster", address)}
	}
	w.view, w.contact = view, address
	done, err := reached(ctx, client.Admin(), view)
	if err != nil && (errors.Is(err, arus.ErrUnavailable) || ctx.Err() != nil) {
		return false, noAnswer{err}
	}
	return done, err
}
