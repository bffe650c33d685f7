int ta_was_ignored(int sig);
void ta_wrap_restore(void);
