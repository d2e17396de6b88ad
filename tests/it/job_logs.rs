use dividend::env::jobs::{Job, Log};
use proptest::prelude::*;

use crate::support::seeded;

const SWF: &str = "; MaxJobs: 9\n\
    1 0 5 90 2 -1 -1 2 600 524288 1 1 1 1 1 1 -1 -1\n\
    2 3600 0 7200 -1 -1 -1 8 -1 -1 1 1 1 1 1 1 -1 -1\n";
const SACCT: &str = "JobID|JobName|Submit|Elapsed|NCPUS|NNodes|ReqMem|Timelimit|State\n\
    7|it's \"x|2024-02-01T00:00:00|00:01:30|2|1|512Mc|10:00|COMPLETED\n\
    8_1|b|2024-02-01T01:00:00|0-02:00:00|8|2|0n|UNLIMITED|CANCELLED by 5\n";
const ALIGNED: &str = "\
JobID           JobName              Submit    Elapsed      NCPUS     ReqMem  Timelimit      State 
------------ ---------- ------------------- ---------- ---------- ---------- ---------- ---------- 
7            naïve a|b 2024-02-01T00:00:00   00:01:30          2         1G      10:00  COMPLETED 
7.batch           batch 2024-02-01T00:00:05   00:01:30          2                        COMPLETED 
8_1          a-long-na+ 2024-02-01T01:00:00   02:00:00          8             UNLIMITED CANCELLED+ 
";
const CSV: &str = "submit,runtime,cpus,mem,time_limit\n0,90,2,1,600\n3600,7200,8,,\n";

fn parse(text: &str) -> dividend::Result<Log> {
    Log::parse(text, "log".as_ref())
}

fn jobs(text: &str) -> Vec<Job> {
    let log = parse(text).unwrap_or_else(|error| panic!("{error} in {text}"));
    log.jobs().iter().map(|job| Job { submit: job.submit - log.jobs()[0].submit, ..*job }).collect()
}

#[test]
fn every_format_and_spelling_gives_the_same_jobs() {
    let expected = [
        Job { submit: 0.0, seconds: 90.0, cpu: 2.0, mem: 1.0, limit: Some(600.0) },
        Job { submit: 3600.0, seconds: 7200.0, cpu: 8.0, mem: 0.0, limit: None },
    ];
    let forms = [
        SWF,
        SACCT,
        ALIGNED,
        &ALIGNED.replace("   00:01:30  ", " 000-00:01:30  ").replace(" UNLIMITED", "Partition+"),
        CSV,
        &format!("; job, submit time, wait time, run time\n{SWF}"),
        // A job in parts, without and with a line for the whole.
        &format!(
            "{}1 0 9 30 2 -1 -1 2 600 524288 3 1 1 1 1 1 -1 -1\n",
            SWF.replace(" 90 ", " 60 ").replace("288 1", "288 2")
        ),
        &format!(
            "{SWF}1 0 5 60 2 -1 -1 2 600 524288 2 1 1 1 1 1 -1 -1\n1 0 9 30 2 -1 -1 2 600 524288 3 1 1 1 1 1 -1 -1\n"
        ),
        "submit,runtime,cpus,mem,limit,outcome\n0,90,2,1,600,done\n5,1,1,1,1,stopped\n3600,7200,8,,,timed-out\n",
        &format!("# submit, runtime, cpus\n{CSV}"),
        &SWF.replace(' ', "\t"),
        &SWF.replace("-1 -1\n", "-1 -1 {4,4} short 1:ppn=2\n"),
        // PBS's ids and sizes, and HTCondor's ids.
        "job_id,submit,runtime,cpus,mem,limit,state\n71.head01,0,90,2,1073741824b,600,F\n72.head01,3600,7200,8,0b,,F\n",
        "job_id,submit,runtime,cpus,mem,limit,state\n71.0,0,90,2,128mw,600,C\n71.1,3600,7200,8,0kb,,C\n",
        &format!("{CSV}Total,7290,10,1,600\n"),
        &format!("{SACCT}9|make &&\nmake check|2024-02-01T01:00:00|00:01:30|2|1|1G|10:00|COMPLETED\n"),
        "Submit|Elapsed|NCPUS|Mem|Limit|SubmitLine\n0|90|2|1|600|a\n3600|7200|8|||b &&\nc\n",
        &SACCT.replace('\n', "|\n"),
        &SACCT.replace("512Mc", "2147484160Mn"),
        &CSV.replace(',', "\t").to_uppercase(),
        &CSV.replace("3600,7200", "\"3,600\",7\u{a0}200.0"),
        &CSV.replace(',', ";").replace("3600;7200", "3.600;7.200,0"),
        "Jobs of March\n\nSubmit Time;Run Time (s);CPUs;Memory;Limit\n3600,0;7200;8;NA;\n;;;;\n0,0;90,0;2;1024M;0:10:00\n",
        "\"cpus\",\"start\",\"end\",\"submit\",mem,limit\n2,5,95,13/01/2024 23:30,1 GiB,600\n8,9,7209,14/01/2024 00:30,0,-1\n",
        "submit,runtime,cpus,mem,limit\n1/12/2024 11:30 PM,90,2,1,600\n1/13/2024 12:30 AM,7200,8,,\n",
    ];
    for text in forms {
        assert_eq!(jobs(text), expected, "{text}");
        assert_eq!(jobs(&format!("Exported on Monday\r\n\r\n{}", text.replace('\n', "\r\n\r\n"))), expected, "{text}");
    }
}

#[test]
fn unusable_rows_are_counted_by_reason() {
    let extra = "7.batch|batch|2024-02-01T00:00:00|00:01:30|2|1|512Mc||COMPLETED\n\
        9|a|b|2024-02-01T01:00:00|00:01:30|2|1|1G|10:00|COMPLETED\n\
        10|c|2024-02-01T01:00:00|00:01:30|2|1|1G|10:00|RUNNING\n\
        11|d|2024-02-01T01:00:00|00:00:00|2|1|1G|10:00|CANCELLED\n\
        12|e|Unknown|00:00:09|2|1|1G|10:00|FAILED\n\
        13|f|2024-02-01T01:00:00|00:00:00|2|1|1G|10:00|FAILED\n";
    let expected = "skipped 6 of 8 rows: 1 that are job steps (first at line 4), 1 with a `|` or a line end inside a field (first at line 5), \
        1 that had not finished (first at line 6), 2 without a run time (first at line 7), 1 without a submit time (first at line 8)";
    assert_eq!(parse(&format!("{SACCT}{extra}")).unwrap().skipped().unwrap(), expected);
    assert_eq!(parse(SWF).unwrap().skipped(), None);
}

#[test]
fn sacct_may_cut_a_long_limit_and_list_an_array_without_ids() {
    let log = parse(&ALIGNED.replace(" UNLIMITED", "30-00:00:+")).unwrap();
    assert_eq!(log.jobs()[1].limit, Some(30.0 * 86_400.0));
    assert_eq!(parse(&format!("Submit|Elapsed|NCPUS\n{}", "0|01:30|2\n".repeat(8))).unwrap().jobs().len(), 8);
}

#[test]
fn faults_are_named_with_their_line() {
    let cases = [
        (&SWF[..SWF.len() - 12], "log:3: the file is cut off"),
        (&SACCT[..SACCT.len() - 30], "log:3: the file is cut off"),
        (&CSV[..CSV.len() - 6], "log:3: the file is cut off"),
        (&SWF.replace("7200", "long"), "log:3: field 4, \"long\", is not a number"),
        (&SWF.replace(" 90 ", " -1 ").replace("7200", "0"), "log:2: the log has no usable jobs: skipped 2 of 2 rows"),
        (&SACCT.replace("Submit", "Eligible"), "log:1: no column for the submit time"),
        (&SACCT[SACCT.find('7').unwrap()..], "log:1: sacct output needs its header"),
        (&ALIGNED.replace("7.batch     ", "1234567_100+"), "log:4: sacct has cut JobID short"),
        (ALIGNED.trim_end_matches("CANCELLED+ \n"), "log:5: the file is cut off"),
        ("Submit|Elapsed|NCPUS\n0|01:30|2\n5|01:30|2\n9|02:00|1\n9|02:00|1\n", "log:1: many rows look like steps"),
        ("title\r\n\r\nsubmit,cpus\r\n1,2\r\n", "log:3: no column for the run time"),
        ("submit,runtime,cpus\r\n\r\n1,2,3\r\n\r\n4,soon,6\r\n", "log:5: \"soon\" in column `runtime` is not"),
        ("submit,runtime,cpus\n1,2,5,3\n1,2,3\n", "log:2: this row has 4 fields"),
        (
            "submit,runtime,cpus\n01/02/2024,5,1\n02/02/2024,5,1\n",
            "log:2: \"01/02/2024\" may have the day or the month first",
        ),
        (
            "submit,runtime,cpus\n45301.25,5,1\n45302,5,1\n",
            "log:1: the submit times look like a spreadsheet's day numbers",
        ),
        ("submit\truntime\tcpus\n0\t1,500\t1\n", "log:2: \"1,500\" in column"),
        ("{\n  \"meta\": {},\n  \"jobs\": []\n}\n", "log:1: sacct's JSON and YAML are not read: export with"),
        (&SWF.replace(" 90 ", " 9O "), "log:2: field 4, \"9O\", is not a number"),
        (&SWF.replace(" 90 ", " 90,5 "), "log:2: this record has 19 fields"),
        ("submit,runtime,cpus\n", "log:1: the log has no usable jobs"),
        ("submit,runtime,cpus\n0,5,1\n1700000000,5,1\n", "log: no job is submitted for over 10 years after time 0"),
        ("; only a comment\n", "log:1: the log has no usable jobs"),
    ];
    crate::support::assert_refused(parse, &cases);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_log_is_refused_or_holds_only_sound_jobs(
        clean in prop::sample::select(vec![SWF, SACCT, ALIGNED, CSV]), at in 0..200usize, length in 0..12usize, new in "[-|,;:.eKMT\"é \r\n0-9]{0,5}",
    ) {
        let text = format!("{}{new}{}", &clean[..at.min(clean.len())], &clean[(at + length).min(clean.len())..]);
        for job in parse(&text).iter().flat_map(Log::jobs) {
            prop_assert!(job.seconds > 0.0 && job.cpu > 0.0 && job.mem >= 0.0 && (job.submit + job.seconds + job.cpu + job.mem).is_finite());
        }
    }
}
