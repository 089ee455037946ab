package vcenter

import (
	"fmt"
	"testing"

	"github.com/vmware/govmomi/vim25/types"
	"golang.org/x/sync/errgroup"

	"github.com/drover-vm/drover/test/check"
)

func TestImportsAndCreatesDoNotDeadlock(t *testing.T) {
	v := check.Must(Start())(t)
	var both errgroup.Group
	both.Go(func() (err error) {
		for i := 0; i < 100 && err == nil; i++ {
			_, err = v.CreateVM(fmt.Sprint("created-", i))
		}
		return err
	})
	both.Go(func() (err error) {
		for i := 0; i < 100 && err == nil; i++ {
			_, err = v.site.pool.ImportVApp(t.Context(), &types.VirtualMachineImportSpec{ConfigSpec: types.VirtualMachineConfigSpec{
				Name: fmt.Sprint("imported-", i), Files: &types.VirtualMachineFileInfo{VmPathName: "[" + Datastore + "]"},
			}}, v.site.folders.VmFolder, nil)
		}
		return err
	})
	ended := make(chan error, 1)
	go func() { ended <- both.Wait() }()
	check.Eventually(t, "the end of both", func() (bool, any) { return len(ended) > 0, nil })
	check.OK(t, <-ended)
	v.Close()
}
