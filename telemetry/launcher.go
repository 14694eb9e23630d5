package telemetry

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/steplens/steplens/internal/instrument"
)

// placement is a process's rank in its job, with the variables or the option that gave it.
type placement struct {
	rank, worldSize int
	source          string
}

// launchers lists the inner launchers first. Where Slurm starts torchrun or mpirun, Slurm's variables count nodes and not
// ranks.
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
		if rank.value != "" && worldSize.value != "" && !isBatchScript(worldSize) {
			c.placement = &placement{worldSize: 1, source: rank.source + " and " + worldSize.source}
			p.integer(&c.placement.rank, rank)
			p.positive(&c.placement.worldSize, worldSize)
			return
		}
	}
}

// isBatchScript reports whether the world size counts the tasks that sbatch
// reserved. Its script runs once, as task 0, and what that starts without srun
// is alone: taken for rank 0 of many, it would by default export nothing.
func isBatchScript(worldSize setting) bool {
	return worldSize.source == "SLURM_NTASKS" && lookup("ENVIRONMENT").value == "BATCH" &&
		lookup("SLURM_PROCID").value == "0" && lookup("SLURM_STEP_ID").value == ""
}

func (c *config) checkPlacement() error {
	switch at := c.placement; {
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
	if c.placement != nil && !c.service {
		p.Rank = c.placement.rank
		p.WorldSize = c.placement.worldSize
	}
	return p
}

// drawnID is the shape of the ids that nemo-lens, and this package, draw.
var drawnID = regexp.MustCompile(`^[0-9a-f]{12}$`)

// chooseRun takes the id that was given, else the launcher's. The last resort
// is to draw one, by which the server knows to join ranks that ran together.
func (c *config) chooseRun() instrument.Run {
	if id := c.runID.value; id != "" {
		// A parent process hands its drawn id down in this variable.
		return instrument.Run{ID: id, Drawn: c.runID.source == "NEMO_LENS_RUN_ID" && drawnID.MatchString(id)}
	}
	id := cmp.Or(runIDAmong(c.attributes), lookup("SLURM_JOB_ID").value)
	if id != "" || c.service {
		return instrument.Run{ID: id}
	}
	if id := launcherRunID(); id != "" {
		return instrument.Run{ID: id}
	}
	var random [6]byte
	rand.Read(random[:])
	return instrument.Run{ID: hex.EncodeToString(random[:]), Drawn: true}
}

// launcherRunID returns an id that the launcher shows to all ranks of this job
// and to no other job, or "". The master's address will not do: the next job has
// it too, and would pass for a restart of this one.
func launcherRunID() string {
	// Without --rdzv-id, torchrun's id may be one of two placeholders.
	if id := lookup("TORCHELASTIC_RUN_ID").value; id != "" && id != "none" && id != "default" {
		return id
	}
	if dir := torchrunDirectory(); dir != "" {
		host, _ := os.Hostname()
		sum := instrument.StableID("run", host, dir)
		return fmt.Sprintf("torchrun-%x", sum[:6])
	}
	return lookup("PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID").value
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
