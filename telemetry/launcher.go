package telemetry

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/steplens/steplens/internal/instrument"
)

// place is where a process stands in its job.
type place struct {
	rank, worldSize int
	source          string
}

// launchers lists the inner launchers first: torchrun and mpirun are started by
// Slurm, whose variables then count nodes and not ranks.
var launchers = []struct {
	rank      string
	worldSize []string
}{
	{"RANK", []string{"WORLD_SIZE"}},
	{"OMPI_COMM_WORLD_RANK", []string{"OMPI_COMM_WORLD_SIZE"}},
	{"MV2_COMM_WORLD_RANK", []string{"MV2_COMM_WORLD_SIZE"}},
	{"PMI_RANK", []string{"PMI_SIZE"}},
	{"SLURM_PROCID", []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}},
}

var localRankVariables = []string{
	"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID",
}

func (c *config) readLauncherRank(p *parser) {
	for _, l := range launchers {
		rank, worldSize := lookup(l.rank), lookup(l.worldSize...)
		if rank.value != "" && worldSize.value != "" {
			c.place = &place{worldSize: 1, source: rank.source + " and " + worldSize.source}
			p.integer(&c.place.rank, rank)
			p.positive(&c.place.worldSize, worldSize)
			return
		}
	}
}

func (c *config) checkPlace() error {
	switch at := c.place; {
	case at == nil || c.service:
	case at.rank < 0 || at.rank >= at.worldSize:
		return fmt.Errorf("rank %d of %d, from %s: want a rank from 0 to one below the world size", at.rank, at.worldSize, at.source)
	case normalize(c.strategy.value) == "single_rank" && c.exportRank >= at.worldSize:
		return fmt.Errorf("EXPORT_RANK is %d, so no rank would export: want 0 to %d, or -1 for the last", c.exportRank, at.worldSize-1)
	}
	return nil
}

// process returns what a strategy is told.
func (c *config) process() Process {
	p := Process{WorldSize: 1, LocalRank: max(c.localRank, 0), ExportRank: c.exportRank, SampleRate: c.sampleRate}
	if c.place != nil && !c.service {
		p.Rank, p.WorldSize = c.place.rank, c.place.worldSize
	}
	return p
}

// chooseRunID returns the id that was given, else one that the launcher shows
// to all ranks of this job and to no other job. The master's address will not
// do: the next job has it too, and would pass for a restart of this one. The
// last resort is 12 random hex digits, as in nemo-lens, by which the server
// knows to join ranks that ran together.
func (c *config) chooseRunID() string {
	for _, id := range []string{c.runID, runIDAmong(c.attributes), lookup("SLURM_JOB_ID").value} {
		if id != "" {
			return id
		}
	}
	if c.service {
		return ""
	}
	// Without --rdzv-id, torchrun's id is one of two placeholders.
	if id := lookup("TORCHELASTIC_RUN_ID").value; id != "" && id != "none" && id != "default" {
		return id
	}
	if id := lookup("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PBS_JOBID", "LSB_JOBID").value; id != "" {
		return id
	}
	var id [6]byte
	if dir := torchrunDirectory(); dir != "" {
		host, _ := os.Hostname()
		sum := instrument.StableID("run", host, dir)
		copy(id[:], sum[:])
	} else {
		rand.Read(id[:])
	}
	return hex.EncodeToString(id[:])
}

// torchrunDirectory returns the temporary folder that torchrun made for this
// job, if all ranks are on one node and so share it. Each rank's error file is
// FOLDER/attempt_N/LOCAL_RANK/error.json.
func torchrunDirectory() string {
	if lookup("LOCAL_WORLD_SIZE").value != lookup("WORLD_SIZE").value {
		return ""
	}
	file := filepath.ToSlash(lookup("TORCHELASTIC_ERROR_FILE").value)
	return file[:max(strings.LastIndex(file, "/attempt_"), 0)]
}
