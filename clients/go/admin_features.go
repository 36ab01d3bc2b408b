package arus

import (
	"context"
	"slices"
)

// require fails unless the broker lists a feature, because an older broker would ignore the fields that need it. The
// error begins with what, which names the thing that was asked for.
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
