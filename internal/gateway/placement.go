package gateway

import (
	"encoding/json"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const ranking = "ranking"

// The limits of a Preview.
const (
	MaxRanked       = 100
	maxPreviewBytes = 4 << 20
	maxPreviewItems = 200
)

// RankingPath takes a Preview, and answers with a placement.Ranking.
func RankingPath(namespace, name string) string { return Path(namespace, name, ranking) }

// Preview asks where a VM would go.
type Preview struct {
	// Objects are the VM, and those that it refers to and that are to stand in for the stored ones of its namespace.
	Objects []*unstructured.Unstructured `json:"objects"`
	// Top is the most places to list.
	Top int `json:"top,omitempty"`
}

func readPreview(w http.ResponseWriter, r *http.Request) (Preview, error) {
	p := Preview{Top: 1}
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxPreviewBytes)).Decode(&p)
	if err != nil || len(p.Objects) > maxPreviewItems || slices.Contains(p.Objects, nil) || p.Top < 1 || p.Top > MaxRanked {
		return p, apierrors.NewBadRequest("a preview is JSON of at most 4 MiB, with up to 200 objects and a top from 1 to 100")
	}
	return p, nil
}

// ForecastPath takes a Preview, and answers with a machine.Forecast.
func ForecastPath(namespace, name string) string { return Path(namespace, name, forecast) }

func (g Gateway) foresee(w http.ResponseWriter, r *http.Request) error {
	p, err := readPreview(w, r)
	if err != nil {
		return err
	}
	answer, err := g.Foresee(r.Context(), keyOf(r), p.Objects)
	if err == nil {
		writeJSON(w, http.StatusOK, answer)
	}
	return err
}

func (g Gateway) rank(w http.ResponseWriter, r *http.Request) error {
	p, err := readPreview(w, r)
	if err != nil {
		return err
	}
	answer, err := g.Preview(r.Context(), keyOf(r), p.Objects, p.Top)
	if err == nil {
		writeJSON(w, http.StatusOK, answer)
	}
	return err
}
