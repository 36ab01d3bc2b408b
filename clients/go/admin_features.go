package arus

import (
	"context"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// requireSettings returns an error if config has a setting that the broker does not know.
func (a *Admin) requireSettings(ctx context.Context, config *arusv1.TopicConfig) error {
	if config == nil || config.Compact == nil && config.TombstoneRetention == nil {
		return nil
	}
	return a.requireCompaction(ctx)
}

// require returns an error unless the broker lists the feature. Callers check first because an older broker would
// silently ignore the request's newer fields. The argument what describes the operation, and begins the error message.
func (a *Admin) require(ctx context.Context, feature, what string) error {
	metadata, err := a.Metadata(ctx, "")
	if err != nil {
		return err
	}
	if !slices.Contains(metadata.GetFeatures(), feature) {
		return ErrUpgradeRequired.errorf("%s needs the feature %q; upgrade every broker of the cluster", what, feature)
	}
	return nil
}

// requireQueueSettings returns an error if a group's settings or bindings have a field that the broker does not know.
func (a *Admin) requireQueueSettings(ctx context.Context, config *arusv1.GroupConfig, bindings []*arusv1.Binding) error {
	if config.GetTtl() != nil {
		if err := a.require(ctx, expiryFeature, "a queue's time to live"); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(bindings, func(b *arusv1.Binding) bool { return b != nil && b.Priority != nil }) {
		return a.require(ctx, "priority", "a binding's priority")
	}
	return nil
}
