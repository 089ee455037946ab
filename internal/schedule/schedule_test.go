package schedule_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/schedule"
	"github.com/drover-vm/drover/test/check"
)

func parse(t check.T, line, zone string) schedule.Cron {
	return check.Must(schedule.Parse(line, check.Must(schedule.Zone(zone))(t)))(t)
}

func at(t check.T, text string) time.Time { return check.Must(time.Parse(time.RFC3339, text))(t) }

func TestRunsAroundDaylightSaving(t *testing.T) {
	for _, c := range []struct {
		line, zone string
		// times are the start, and the runs after it.
		times []string
	}{
		{"30 2 * * *", "Europe/Paris", []string{"2027-03-27T03:00:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"}},
		{"30 2 * * *", "Europe/Paris", []string{"2027-10-30T03:00:00+02:00", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"}},
		{"30 * * * *", "Europe/Paris", []string{"2027-10-31T02:00:00+02:00", "2027-10-31T02:30:00+02:00", "2027-10-31T02:30:00+01:00", "2027-10-31T03:30:00+01:00"}},
		{"30 * * * *", "Europe/Paris", []string{"2027-03-28T01:00:00+01:00", "2027-03-28T01:30:00+01:00", "2027-03-28T03:30:00+02:00"}},
		{"@hourly", "America/New_York", []string{"2027-11-07T01:00:00-04:00", "2027-11-07T01:00:00-05:00", "2027-11-07T02:00:00-05:00"}},
		// Here it is midnight that is skipped, and here half an hour.
		{" @Daily\r\n", "America/Havana", []string{"2027-03-13T12:00:00-05:00", "2027-03-14T01:00:00-04:00", "2027-03-15T00:00:00-04:00"}},
		{"15 2 * * *", "Australia/Lord_Howe", []string{"2027-10-02T12:00:00+10:30", "2027-10-03T02:30:00+11:00", "2027-10-04T02:15:00+11:00"}},
		{"0 0 * * 6-7", "", []string{"2027-01-01T00:00:00Z", "2027-01-02T00:00:00Z", "2027-01-03T00:00:00Z", "2027-01-09T00:00:00Z"}},
		{"0\t0 * JAN 7", "UTC", []string{"2027-01-01T00:00:00Z", "2027-01-03T00:00:00Z"}},
		{"0 0 29 2 *", "Europe/Paris", []string{"2028-03-01T00:00:00+01:00", "2032-02-29T00:00:00+01:00"}},
	} {
		cron, got := parse(t, c.line, c.zone), c.times[:1:1]
		for len(got) < len(c.times) {
			got = append(got, cron.Next(at(t, got[len(got)-1])).Format(time.RFC3339))
		}
		check.Equal(t, got, c.times)
	}
}

func TestADailyLineRunsOnceADayAndCatchesUpOnce(t *testing.T) {
	check.Seeded(t, 1)
	rapid.Check(t, func(t *rapid.T) {
		zone := rapid.SampledFrom([]string{"UTC", "Europe/London", "America/Santiago", "Australia/Lord_Howe", "Africa/Casablanca"}).Draw(t, "zone")
		cron := parse(t, rapid.StringMatching(`[0-5]?[05] (1?[0-9]|2[0-2]) \* \* \*`).Draw(t, "line"), zone)
		first := cron.Next(at(t, "2027-01-01T00:00:00Z"))
		last, days := first, rapid.IntRange(1, 400).Draw(t, "days")
		for range days {
			next := cron.Next(last)
			check.Equal(t, next.Format(time.DateOnly), time.Date(last.Year(), last.Month(), last.Day()+1, 0, 0, 0, 0, time.UTC).Format(time.DateOnly))
			last = next
		}
		now := last.Add(time.Duration(rapid.IntRange(0, 22*60).Draw(t, "late")) * time.Minute)
		due, is := cron.Due(first, now)
		check.That(t, is && due.Equal(last), "at %v, %v is due and not %v", now, due, last)
		_, is = cron.Due(due, now)
		check.That(t, !is, "%v is due twice", due)
	})
}

func TestBadLinesAndZonesAreRefused(t *testing.T) {
	for line, says := range map[string]string{
		"": "five fields", "* * * *": "five fields", "0 0 0 * * *": "five fields", "60 * * * *": "60", "*/0 * * * *": "step",
		"0 0 31 4 *": "no such date", "@every 1h": "no fixed times", "CRON_TZ=UTC 0 0 * * *": "timezone", "TZ=": "timezone", "@reboot": "@reboot",
	} {
		check.Fails(t, check.Err(schedule.Parse(line, time.UTC)), says)
	}
	for _, zone := range []string{"Local", "Paris", "../etc/passwd", "+02:00"} {
		check.Fails(t, check.Err(schedule.Zone(zone)), "IANA")
	}
}

func TestWhenASnapshotExpires(t *testing.T) {
	taken := at(t, "2027-01-01T00:00:00Z")
	now := taken.Add(time.Minute)
	for _, c := range []struct {
		spec   string
		series bool
		good   schedule.Good
		want   time.Time
	}{
		{"{}", false, schedule.Good{Newer: 99}, time.Time{}},
		{"retentionPolicy: {maxAge: 1h}", false, schedule.Good{}, taken.Add(time.Hour)},
		{"retentionPolicy: {maxAge: 1h}", true, schedule.Good{}, time.Time{}},
		{"retentionPolicy: {maxAge: 1h, maxCount: 2}", true, schedule.Good{Newer: 1}, taken.Add(time.Hour)},
		{"retentionPolicy: {maxAge: 1h, maxCount: 2}", true, schedule.Good{Newer: 2}, now},
		{"retentionPolicy: {maxCount: 1}", true, schedule.Good{Newer: 1, Pinned: true}, time.Time{}},
		{"retentionPolicy: {maxCount: 1, preservePinned: false}", true, schedule.Good{Newer: 1, Pinned: true}, now},
		{"schedule: {}", true, schedule.Good{Newer: 2}, time.Time{}},
		{"schedule: {}", true, schedule.Good{Newer: 3}, now},
		{"schedule: {successfulJobsHistoryLimit: 0}", true, schedule.Good{}, time.Time{}},
		{"schedule: {successfulJobsHistoryLimit: 0}", true, schedule.Good{Newer: 1}, now},
		{"{schedule: {successfulJobsHistoryLimit: 3}, retentionPolicy: {maxCount: 7}}", true, schedule.Good{Newer: 6}, time.Time{}},
	} {
		var spec api.VMSnapshotSpec
		check.OK(t, yaml.UnmarshalStrict([]byte(c.spec), &spec))
		c.good.Taken = taken
		got, expires := schedule.RetentionOf(&spec, c.series).Expiry(c.good, now)
		check.That(t, expires == !c.want.IsZero() && (!expires || got.Equal(c.want)), "%+v gives %v, %v", c, got, expires)
	}
}
