package controller_test

import (
	"context"
	"sync"

	"github.com/drover-vm/drover/internal/driver"
)

// failing has every call of a method fail before it does anything.
func failing(method string, err error) driver.Interceptor {
	return func(ctx context.Context, called string, call func(context.Context) error) error {
		if called == method {
			return err
		}
		return call(ctx)
	}
}

// losingReply has the first call of a method do its work, and fail.
func losingReply(method string) driver.Interceptor {
	var once sync.Once
	return func(ctx context.Context, called string, call func(context.Context) error) error {
		err := call(ctx)
		if called == method {
			once.Do(func() { err = driver.Errorf(driver.ErrUnavailable, "the reply was lost") })
		}
		return err
	}
}
