import re
import subprocess


class Terminal:
    """A tmux server of the job's own, with one window that runs a shell command."""

    def __init__(self, job, command):
        self.job = job
        self.tmux = ["tmux", "-S", job.folder / "tmux", "-f", "/dev/null"]
        job.start([*self.tmux, "-D"], {"LD_PRELOAD": None}, "tmux")
        job.wait_for((job.folder / "tmux").exists, "tmux")
        self.do("new-session", "-d", "-x", "100", "-y", "20", command)

    def do(self, *arguments):
        environment = self.job.environment({"LD_PRELOAD": None})
        return subprocess.check_output([*self.tmux, *arguments], env=environment, text=True)

    def wait_to_show(self, pattern):
        def screen():
            shown = self.do("capture-pane", "-p")
            marked = {int(rank) for rank in re.findall(r"^> (\d+)", shown, re.MULTILINE)}
            assert marked <= self.job.guilty, f"an innocent rank is blamed in\n{shown}"
            return shown

        return self.job.wait_for(
            lambda: re.search(pattern, screen(), re.DOTALL), lambda: f"{pattern} in\n{screen()}"
        ).string
