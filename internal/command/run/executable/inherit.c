// The Go runtime replaces signal actions and unblocks signals as it starts, and exec would hand the result to the
// program. This file notes the state before that happens, and puts it back.
#include "inherit.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

static sigset_t blocked, ignored;
static int parent_death_signal;

__attribute__((constructor)) static void note(void) {
	pthread_sigmask(SIG_SETMASK, NULL, &blocked);
	prctl(PR_GET_PDEATHSIG, &parent_death_signal);
	sigemptyset(&ignored);
	for (int sig = 1; sig < NSIG; sig++) {
		struct sigaction action;
		if (sigaction(sig, NULL, &action) == 0 && action.sa_handler == SIG_IGN) sigaddset(&ignored, sig);
	}
}

int ta_was_ignored(int sig) { return sigismember(&ignored, sig) == 1; }

// ta_wrap_restore must be called on the thread that is about to exec. Exec itself resets the signals that have handlers.
void ta_wrap_restore(void) {
	for (int sig = 1; sig < NSIG; sig++) {
		struct sigaction action;
		if (ta_was_ignored(sig)) signal(sig, SIG_IGN);
		else if (sigaction(sig, NULL, &action) == 0 && action.sa_handler == SIG_IGN) signal(sig, SIG_DFL);
	}
	prctl(PR_SET_PDEATHSIG, parent_death_signal);
	pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}
